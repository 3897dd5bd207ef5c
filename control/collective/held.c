#include "control/collective/held.h"

#include <stdlib.h>

/* It outlives its slot, as a cancel may cross the answer. */
struct held {
    struct held **slot; /* NULL once the call is finished. */
    struct server_call *call;
    pthread_mutex_t *lock;
    void (*lost)(void *owner);
    void *owner;
};

static struct server_call *release(struct held **slot)
{
    struct held *held = *slot;
    *slot = NULL;
    held->slot = NULL;
    return held->call;
}

void held_respond(struct held **slot, const ProtobufCMessage *response)
{
    if (*slot)
        server_call_respond(release(slot), response);
}

void held_fail(struct held **slot, const dtf_error *error)
{
    if (*slot)
        server_call_finish(release(slot), error);
}

static void on_cancelled(void *context)
{
    static const dtf_error cancelled = {DTF_CANCELLED, "the caller is gone"};
    struct held *held = context;
    pthread_mutex_lock(held->lock);
    if (held->slot) {
        held_fail(held->slot, &cancelled);
        if (held->lost)
            held->lost(held->owner);
    }
    pthread_mutex_unlock(held->lock);
}

static void on_closed(void *held, bool delivered)
{
    (void)delivered;
    free(held);
}

bool held_keep(struct held **slot, struct server_call *call, pthread_mutex_t *lock, void (*lost)(void *owner),
               void *owner)
{
    static const struct server_events events = {.on_cancelled = on_cancelled, .on_closed = on_closed};
    static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the node is out of memory"};
    static const dtf_error replaced = {DTF_ABORTED, "the same task has made the call again"};
    struct held *held = malloc(sizeof *held);
    if (!held) {
        server_call_finish(call, &no_memory);
        return false;
    }
    held_fail(slot, &replaced);
    *held = (struct held){slot, call, lock, lost, owner};
    *slot = held;
    server_call_watch(call, &events, held);
    return true;
}
