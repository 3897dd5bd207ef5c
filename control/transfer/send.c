#include "control/transfer/send.h"

#include "base/error.h"
#include "base/executor.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/scheduler.h"
#include "base/sized.h"
#include "control/operation.h"
#include "control/peers/callers.h"
#include "control/transfer/grpc/unary_budget.h"
#include "control/transfer/peer_cache.h"
#include "control/transfer/rendezvous.h"
#include "control/transfer/sessions.h"
#include "control/transfer/steps.h"
#include "control/transfer/tensor.h"

#include <dtf/transfer.h>

#include <inttypes.h>
#include <stdlib.h>

#define OVERDUE_CHECK_MS 250

/* Its metadata and name are in its room. */
struct send {
    struct pooled pooled;
    dtf_node *node;
    struct offer offer;
    dtf_done_fn done;
    void *context;
    uint64_t timeout_ms;
    bool timed_out;
    struct cause *swept; /* Why a sweep revoked it, or NULL. */
    struct timer timer;
    struct job job;
};

void sends_init(dtf_node *node)
{
    node->sends.item_size = sizeof(struct send);
}

OUT_OF_LINE static void add_context(dtf_error *error, dtf_bytes name, int64_t step, const char *to)
{
    if (error)
        error_format(error, error->code, "send \"%.*s\" (step %" PRId64 ") to %s: %s", NAME_ARGS(name), step,
                     to, error->message);
}

/* With the lock held. `cause` is NULL or DTF_CANCELLED for a tensor that was not taken. */
OUT_OF_LINE static void explain(const struct send *send, const dtf_error *cause, dtf_error *error)
{
    if (send->swept)
        cause_explain(send->swept, error);
    else if (cause && cause->code != DTF_CANCELLED)
        error_copy(error, cause);
    else if (send->timed_out)
        error_format(error, DTF_DEADLINE_EXCEEDED,
                     "nobody received it within %" PRIu64 " ms; check the receiver's step and name",
                     send->timeout_ms);
    else if (send->node->state == NODE_STOPPED)
        error_format(error, DTF_CANCELLED, "this node has stopped");
    else
        error_format(error, DTF_CANCELLED, "cancelled");
    add_context(error, send->offer.source.name, send->offer.step, send->offer.to.data);
}

static void complete(struct send *send, bool taken, const dtf_error *cause)
{
    dtf_node *node = send->node;
    dtf_done_fn done = send->done;
    void *context = send->context;
    dtf_error error;
    pthread_mutex_lock(&node->lock);
    if (!taken)
        explain(send, cause, &error);
    cause_release(send->swept);
    scheduler_disarm(node->scheduler, &send->timer);
    pool_return(&node->sends, &send->pooled);
    node_operation_ended(node);
    pthread_mutex_unlock(&node->lock);
    done(context, taken ? NULL : &error);
}

HOT_PATH static void on_offer_ended(struct offer *offer, const dtf_error *error)
{
    complete(CONTAINER_OF(offer, struct send, offer), !error, error);
}

static void complete_revoked(struct job *job)
{
    complete(CONTAINER_OF(job, struct send, job), false, NULL);
}

/* A tensor that is on its way can't be taken back, so only the loss of a silent receiver ends the send. */
static void check_receiver(struct timer *timer)
{
    struct send *send = CONTAINER_OF(timer, struct send, timer);
    dtf_node *node = send->node;
    router_give_up_if_silent(node->router, send->offer.to.data);
    callers_give_up_if_silent(node, send->offer.to.data);
    answers_give_up_if_silent(node, send->offer.to.data);
    scheduler_arm(node->scheduler, timer, deadline_after(OVERDUE_CHECK_MS), check_receiver);
}

/* With the lock held. */
static void revoke_send(struct send *send)
{
    struct scheduler *scheduler = send->node->scheduler;
    if (send->offer.revoked)
        return;
    if (offer_revoke(send->node, &send->offer))
        scheduler_post(scheduler, &send->job, complete_revoked);
    else
        scheduler_arm(scheduler, &send->timer, deadline_after(OVERDUE_CHECK_MS), check_receiver);
}

static void on_timeout(struct timer *timer)
{
    struct send *send = CONTAINER_OF(timer, struct send, timer);
    send->timed_out = !send->offer.revoked;
    revoke_send(send);
}

void send_cancel(dtf_node *node, uint64_t id)
{
    pthread_mutex_lock(&node->lock);
    struct send *send = pool_find(&node->sends, id);
    if (send)
        revoke_send(send);
    pthread_mutex_unlock(&node->lock);
}

void sends_fail(dtf_node *node, const struct sweep *sweep)
{
    for (struct send *send = pool_first(&node->sends); send; send = pool_next(&send->pooled)) {
        if (!send->offer.revoked && sweep->covers(sweep, send->offer.step, send->offer.to)) {
            send->swept = cause_hold(sweep->cause);
            revoke_send(send);
        }
    }
}

void sends_stop(dtf_node *node)
{
    pthread_mutex_lock(&node->lock);
    size_t cursor = 0;
    for (struct table_entry *link; (link = table_any(&node->offers, &cursor));)
        revoke_send(CONTAINER_OF(link, struct send, offer.link));
    pthread_mutex_unlock(&node->lock);
}

/* With the lock held. */
static dtf_code find_receiver(dtf_node *node, const char *to, struct peer **peer, dtf_error *error)
{
    if (node->state == NODE_STOPPED)
        return error_set(error, DTF_FAILED_PRECONDITION, "this node has stopped");
    if (!node->listening)
        return error_set(error, DTF_FAILED_PRECONDITION, "this node does not listen, so it can only receive");
    dtf_code code = peers_find(node, to, peer, error);
    if (code == DTF_OK && !(*peer)->is_task)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the receiver must be a task of the cluster, as JOB:INDEX");
    return code;
}

/* With the lock held. */
static dtf_code create_send(dtf_node *node, const dtf_send_args *args, dtf_bytes name,
                            const dtf_tensor *tensor, struct send **created, dtf_error *error)
{
    struct peer *peer;
    dtf_code code = find_receiver(node, args->to, &peer, error);
    if (code != DTF_OK || (code = step_check(node, args->step, error)) != DTF_OK ||
        (args->worker_session &&
         (code = worker_session_enter(node, args->worker_session, args->step, error)) != DTF_OK))
        return code;
    size_t room = TENSOR_METADATA_SIZE(tensor->rank) + name.size;
    struct send *send = node->sends.used < MAX_PENDING_SENDS ? pool_take(&node->sends, room) : NULL;
    if (!send)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "no room for more than %u pending sends",
                         node->sends.used);
    uint64_t deadline = deadline_after(args->timeout_ms);
    if (deadline != 0 && !scheduler_arm(node->scheduler, &send->timer, deadline, on_timeout)) {
        pool_return(&node->sends, &send->pooled);
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    }
    dtf_bytes metadata = tensor_describe(tensor, send->pooled.room);
    name.data = memcpy((char *)send->pooled.room + metadata.size, name.data, name.size);
    /* Field by field, since an initialiser would clear the whole offer first. */
    struct offer *offer = &send->offer;
    offer->source.name = name;
    offer->source.metadata = metadata;
    buffer_set_host(&offer->source.buffer, DTF_ACCESS_SEND, tensor->data, tensor->size);
    offer->source.file = NULL;
    offer->step = args->step;
    offer->frame = args->frame;
    offer->iteration = args->iteration;
    offer->to = peer->task;
    offer->waiting = offer->revoked = false;
    offer->ended = on_offer_ended;
    send->node = node;
    send->timeout_ms = args->timeout_ms;
    send->timed_out = false;
    send->swept = NULL;
    *created = send;
    return DTF_OK;
}

HOT_PATH dtf_code dtf_send_async(dtf_node *node, const dtf_send_args *their_args,
                                 const dtf_tensor *their_tensor, dtf_done_fn done, void *context,
                                 dtf_operation *operation, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("send", error);
    dtf_send_args copy;
    const dtf_send_args *args = their_args ? sized_view(&copy, sizeof copy, their_args) : NULL;
    if (!args || !args->to || !done)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "send: set the callback, and struct_size and `to` in the args");
    dtf_bytes name = {0};
    dtf_tensor tensor;
    dtf_code code = name_check(args->name, &name, error);
    if (code == DTF_OK)
        code = tensor_check(their_tensor, true, &tensor, error);
    if (code == DTF_OK)
        code = executor_redirect(args->executor, &done, &context, error);

    struct request *ready = NULL;
    if (code == DTF_OK) {
        struct send *send;
        pthread_mutex_lock(&node->lock);
        code = create_send(node, args, name, &tensor, &send, error);
        if (code == DTF_OK) {
            send->done = done;
            send->context = context;
            if (operation)
                *operation = operation_name(OPERATION_SEND, &send->pooled);
            ready = rendezvous_offer(node, &send->offer);
        }
        pthread_mutex_unlock(&node->lock);
        if (code != DTF_OK && args->executor)
            free(context);
    }
    if (code != DTF_OK)
        add_context(error, name, args->step, args->to);
    rendezvous_answer(ready);
    return code;
}
