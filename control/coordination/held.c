#include "control/coordination/held.h"

#include "base/error.h"
#include "base/macros.h"

#include <stdlib.h>

#define TIMEOUT_STEPS 8
#define LEAST_STEP_MS 500

static void release(struct held *held)
{
    const struct held_kind *kind = held->kind;
    if (!kind)
        return;
    held->kind = NULL;
    LIST_REMOVE(held, link);
    scheduler_disarm(held->node->scheduler, &held->timer);
    if (kind->release)
        kind->release(held);
}

static void on_written(void *context, bool ok)
{
    (void)ok;
    struct held *held = context;
    pthread_mutex_lock(&held->node->lock);
    server_call_finish(held->call, NULL);
    pthread_mutex_unlock(&held->node->lock);
}

static void on_cancelled(void *context)
{
    static const dtf_error gone = {DTF_CANCELLED, "the caller has gone"};
    struct held *held = context;
    pthread_mutex_lock(&held->node->lock);
    const struct held_kind *kind = held->kind;
    if (kind)
        held_refuse(held, &gone);
    if (kind && kind->abandoned)
        kind->abandoned(held);
    pthread_mutex_unlock(&held->node->lock);
}

static void on_closed(void *context, bool delivered)
{
    (void)delivered;
    struct held *held = context;
    /* The thread that ended it may still be reading it. */
    pthread_mutex_lock(&held->node->lock);
    pthread_mutex_unlock(&held->node->lock);
    free(held);
}

struct held *held_create(dtf_node *node, struct server_call *call, dtf_bytes name)
{
    static const struct server_events events = {
        .on_written = on_written, .on_cancelled = on_cancelled, .on_closed = on_closed};
    static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory"};
    struct held *held = malloc(sizeof *held + name.size);
    if (!held) {
        server_call_finish(call, &no_memory);
        return NULL;
    }
    *held = (struct held){.node = node, .call = call, .name = {held + 1, name.size}};
    if (name.size > 0)
        memcpy(held + 1, name.data, name.size);
    server_call_watch(call, &events, held);
    return held;
}

static void expire(struct timer *timer);

/* A timeout passes in steps, so that a suspension of this process uses up one at most. */
static bool arm_next_step(struct held *held)
{
    uint64_t step_ms = MIN(MAX(held->timeout_ms / TIMEOUT_STEPS, LEAST_STEP_MS), held->left_ms);
    held->left_ms -= step_ms;
    return scheduler_arm(held->node->scheduler, &held->timer, deadline_after(step_ms), expire);
}

static void expire(struct timer *timer)
{
    struct held *held = CONTAINER_OF(timer, struct held, timer);
    if (held->left_ms == 0 || !arm_next_step(held))
        held->kind->expire(held);
}

dtf_code held_wait(struct held *held, struct held_list *list, const struct held_kind *kind,
                   uint64_t timeout_ms, dtf_error *error)
{
    held->timeout_ms = held->left_ms = timeout_ms;
    if (deadline_after(timeout_ms) != 0 && !arm_next_step(held))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    held->kind = kind;
    LIST_INSERT_HEAD(list, held, link);
    return DTF_OK;
}

void held_answer(struct held *held, const Dtf__CoordinationReply *reply)
{
    static const Dtf__CoordinationReply empty = DTF__COORDINATION_REPLY__INIT;
    release(held);
    server_call_respond(held->call, reply ? &reply->base : &empty.base);
}

void held_answer_packed(struct held *held, grpc_slice reply)
{
    release(held);
    server_call_write(held->call, grpc_raw_byte_buffer_create(&reply, 1));
}

void held_refuse(struct held *held, const dtf_error *error)
{
    release(held);
    server_call_finish(held->call, error);
}

void held_replace(struct held *held)
{
    static const dtf_error repeated = {DTF_CANCELLED, "the call has been made again"};
    if (held)
        held_refuse(held, &repeated);
}

dtf_code reply_pack(const Dtf__CoordinationReply *reply, grpc_slice *packed, dtf_error *error)
{
    size_t size = protobuf_c_message_get_packed_size(&reply->base);
    uint8_t *data = malloc(MAX(size, 1));
    if (!data)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    protobuf_c_message_pack(&reply->base, data);
    *packed = grpc_slice_new(data, size, free);
    return DTF_OK;
}
