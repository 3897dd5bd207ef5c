#include "control/rpc/parked.h"

#include "base/error.h"
#include "base/macros.h"

#include <stdlib.h>

#define TIMEOUT_STEPS 8
#define LEAST_STEP_MS 500

static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the node that was asked is out of memory"};

static struct server_call *release(struct parked *parked)
{
    if (parked->waits) {
        parked->waits = false;
        if (parked->how.slot)
            *parked->how.slot = NULL;
        if (parked->how.list)
            LIST_REMOVE(parked, link);
        scheduler_disarm(parked->scheduler, &parked->timer);
        if (parked->how.release)
            parked->how.release(parked);
    }
    return parked->call;
}

static void on_written(void *context, bool ok)
{
    (void)ok;
    struct parked *parked = context;
    /* The lock orders this after the thread that began the write. */
    pthread_mutex_lock(parked->scheduler->lock);
    server_call_finish(parked->call, NULL);
    pthread_mutex_unlock(parked->scheduler->lock);
}

static void on_cancelled(void *context)
{
    static const dtf_error gone = {DTF_CANCELLED, "the caller has gone"};
    struct parked *parked = context;
    pthread_mutex_lock(parked->scheduler->lock);
    if (parked->waits) {
        parked_refuse(parked, &gone);
        if (parked->how.abandoned)
            parked->how.abandoned(parked);
    }
    pthread_mutex_unlock(parked->scheduler->lock);
}

static void on_closed(void *context, bool delivered)
{
    (void)delivered;
    struct parked *parked = context;
    /* The thread that ended it may still be reading it. */
    pthread_mutex_lock(parked->scheduler->lock);
    pthread_mutex_unlock(parked->scheduler->lock);
    free(parked);
}

void *parked_create(struct scheduler *scheduler, struct server_call *call, size_t size)
{
    static const struct server_events events = {
        .on_written = on_written, .on_cancelled = on_cancelled, .on_closed = on_closed};
    struct parked *parked = calloc(1, size);
    if (!parked) {
        server_call_finish(call, &no_memory);
        return NULL;
    }
    parked->scheduler = scheduler;
    parked->call = call;
    server_call_watch(call, &events, parked);
    return parked;
}

static void expire(struct timer *timer);

/* A timeout passes in steps, so that a suspension of this process uses up one at most. */
static bool arm_next_step(struct parked *parked)
{
    uint64_t step_ms = MIN(MAX(parked->how.timeout_ms / TIMEOUT_STEPS, LEAST_STEP_MS), parked->left_ms);
    parked->left_ms -= step_ms;
    return scheduler_arm(parked->scheduler, &parked->timer, deadline_after(step_ms), expire);
}

static void expire(struct timer *timer)
{
    struct parked *parked = CONTAINER_OF(timer, struct parked, timer);
    if (parked->left_ms == 0 || !arm_next_step(parked))
        parked->how.expire(parked);
}

dtf_code parked_wait(struct parked *parked, const struct parking *how, dtf_error *error)
{
    parked->how = *how;
    parked->left_ms = how->timeout_ms;
    if (deadline_after(how->timeout_ms) != 0 && !arm_next_step(parked))
        return error_copy(error, &no_memory);
    parked->waits = true;
    if (how->slot) {
        parked_replace(*how->slot);
        *how->slot = parked;
    }
    if (how->list)
        LIST_INSERT_HEAD(how->list, parked, link);
    return DTF_OK;
}

void parked_answer(struct parked *parked, const ProtobufCMessage *reply)
{
    if (parked)
        server_call_respond(release(parked), reply);
}

void parked_answer_packed(struct parked *parked, grpc_slice reply)
{
    if (parked)
        server_call_write(release(parked), grpc_raw_byte_buffer_create(&reply, 1));
}

void parked_refuse(struct parked *parked, const dtf_error *error)
{
    if (parked)
        server_call_finish(release(parked), error);
}

void parked_replace(struct parked *parked)
{
    static const dtf_error repeated = {DTF_CANCELLED, "the call has been made again"};
    parked_refuse(parked, &repeated);
}
