#include "control/collective/deferred.h"

#include <stdlib.h>

/* It outlives its slot, as a cancel may cross the answer. */
struct deferred {
    struct deferred **slot; /* NULL once the call is finished. */
    struct server_call *call;
    pthread_mutex_t *lock;
    void (*lost)(void *owner);
    void *owner;
};

static struct server_call *release(struct deferred **slot)
{
    struct deferred *deferred = *slot;
    *slot = NULL;
    deferred->slot = NULL;
    return deferred->call;
}

void deferred_respond(struct deferred **slot, const ProtobufCMessage *response)
{
    if (*slot)
        server_call_respond(release(slot), response);
}

void deferred_fail(struct deferred **slot, const dtf_error *error)
{
    if (*slot)
        server_call_finish(release(slot), error);
}

static void on_cancelled(void *context)
{
    static const dtf_error cancelled = {DTF_CANCELLED, "the caller is gone"};
    struct deferred *deferred = context;
    pthread_mutex_lock(deferred->lock);
    if (deferred->slot) {
        deferred_fail(deferred->slot, &cancelled);
        if (deferred->lost)
            deferred->lost(deferred->owner);
    }
    pthread_mutex_unlock(deferred->lock);
}

static void on_closed(void *deferred, bool delivered)
{
    (void)delivered;
    free(deferred);
}

bool deferred_keep(struct deferred **slot, struct server_call *call, pthread_mutex_t *lock,
                   void (*lost)(void *owner), void *owner)
{
    static const struct server_events events = {.on_cancelled = on_cancelled, .on_closed = on_closed};
    static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the node is out of memory"};
    static const dtf_error replaced = {DTF_ABORTED, "the same task has made the call again"};
    struct deferred *deferred = malloc(sizeof *deferred);
    if (!deferred) {
        server_call_finish(call, &no_memory);
        return false;
    }
    deferred_fail(slot, &replaced);
    *deferred = (struct deferred){slot, call, lock, lost, owner};
    *slot = deferred;
    server_call_watch(call, &events, deferred);
    return true;
}
