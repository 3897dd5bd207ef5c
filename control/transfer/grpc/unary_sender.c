#include "control/transfer/grpc/unary_sender.h"

#include "base/disk_threads.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/scheduler.h"
#include "control/peers/device.h"
#include "control/peers/handshake.h"
#include "control/rpc/message.h"
#include "control/transfer/grpc/payloads.h"
#include "control/transfer/grpc/unary_budget.h"
#include "control/transfer/grpc/unary_response.h"
#include "control/transfer/plugin_requests.h"
#include "control/transfer/worker.h"
#include "host/tensor_wire.h"
#include "worker.pb-c.h"

#include <inttypes.h>
#include <stdlib.h>

/* Protobuf's limit of 2 GiB, less room for the other fields. */
#define MAX_UNARY_PAYLOAD (2 * GIB - 64 * KIB)
/* Up to this size, a response takes less memory than its call does, and is packed at once. */
#define MAX_PROMPT_PAYLOAD (4 * KIB)
/* Timeouts and other work get a turn on the node's thread after this many bytes. */
#define PACK_STEP (4 * MIB)

struct unary {
    struct request request;
    struct server_call *call;
    uint64_t buffer_size; /* RecvBuf's. */
    /* These two are under the node's lock. */
    bool cancelled;
    struct answer answer;
    struct job job;
    grpc_byte_buffer *response; /* While it is being packed. */
    uint8_t *content;
    uint64_t position;
    bool responded;
    char receiver[CONFIG_TASK_SIZE];
    char name[];
};

static const dtf_error gone = {DTF_CANCELLED, "the receiver has gone"};
static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the sender is out of memory"};

static void pack(struct job *job);

/* With the lock held. */
static void pack_soon(struct answer *answer)
{
    struct unary *unary = CONTAINER_OF(answer, struct unary, answer);
    dtf_node *node = unary->request.node;
    answer->ticks = 0;
    if (request_reads_disk(&unary->request))
        disk_threads_post(node->disk_threads, &unary->job, pack);
    else
        scheduler_post(node->scheduler, &unary->job, pack);
}

static void finish(struct unary *unary, const dtf_error *error)
{
    dtf_node *node = unary->request.node;
    grpc_byte_buffer_destroy(unary->response);
    pthread_mutex_lock(&node->lock);
    answer_end(node, &unary->answer);
    pthread_mutex_unlock(&node->lock);
    server_call_finish(unary->call, error);
}

/* False once the call is in other hands. */
static bool pack_some(struct unary *unary)
{
    const struct request *request = &unary->request;
    size_t size = (size_t)MIN(request->payload.size - unary->position, PACK_STEP);
    dtf_error error;
    if ((!unary->response && response_create(request, &unary->response, &unary->content, &error) != DTF_OK) ||
        request_read(request, unary->position, unary->content + unary->position, size, &error) != DTF_OK) {
        finish(unary, &error);
        return false;
    }
    unary->position += size;
    if (unary->position < request->payload.size)
        return true;
    grpc_byte_buffer *response = unary->response;
    unary->response = NULL;
    pthread_mutex_lock(&request->node->lock);
    answer_note_writing(request->node, &unary->answer);
    pthread_mutex_unlock(&request->node->lock);
    server_call_write(unary->call, response);
    return false;
}

static void pack(struct job *job)
{
    struct unary *unary = CONTAINER_OF(job, struct unary, job);
    dtf_node *node = unary->request.node;
    if (!pack_some(unary))
        return;
    pthread_mutex_lock(&node->lock);
    bool cancelled = unary->cancelled;
    if (!cancelled)
        pack_soon(&unary->answer);
    pthread_mutex_unlock(&node->lock);
    if (cancelled)
        finish(unary, &gone);
}

static dtf_code check_size(const struct unary *unary, dtf_error *error)
{
    const struct request *request = &unary->request;
    uint64_t size = request->payload.size;
    if (request->bytes_only && size != unary->buffer_size)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "\"%.*s\" has %" PRIu64 " bytes, but the buffer has %" PRIu64,
                         NAME_ARGS(request->name), size, unary->buffer_size);
    if (size > MAX_UNARY_PAYLOAD)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "\"%.*s\" has %" PRIu64 " bytes, more than one gRPC message holds",
                         NAME_ARGS(request->name), size);
    return DTF_OK;
}

static void on_reply(struct request *request, const dtf_error *refusal)
{
    struct unary *unary = CONTAINER_OF(request, struct unary, request);
    dtf_error error;
    if (refusal || check_size(unary, &error) != DTF_OK) {
        finish(unary, refusal ? refusal : &error);
        return;
    }
    if (request->payload.size <= MAX_PROMPT_PAYLOAD && !request_reads_disk(request)) {
        pack_some(unary);
        return;
    }
    dtf_node *node = request->node;
    pthread_mutex_lock(&node->lock);
    bool cancelled = unary->cancelled;
    unary->answer.size = request->payload.size;
    if (!cancelled)
        answer_queue(node, &unary->answer);
    pthread_mutex_unlock(&node->lock);
    if (cancelled)
        finish(unary, &gone);
}

static void on_written(void *context, bool ok)
{
    struct unary *unary = context;
    if (ok)
        router_count_grpc(unary->request.node->router, unary->receiver, true, unary->request.payload.size, 1);
    unary->responded = ok;
    finish(unary, ok ? NULL : &gone);
}

static void on_cancelled(void *context)
{
    struct unary *unary = context;
    dtf_node *node = unary->request.node;
    pthread_mutex_lock(&node->lock);
    unary->cancelled = true;
    bool queued = unary->answer.state == ANSWER_QUEUED;
    bool waited = queued || request_withdraw(&unary->request);
    if (queued)
        answer_end(node, &unary->answer);
    pthread_mutex_unlock(&node->lock);
    if (waited)
        finish(unary, &gone);
}

static void on_closed(void *context, bool delivered)
{
    static const dtf_error unknown = {DTF_UNAVAILABLE, "the receiver's call ended just as it was answered"};
    struct unary *unary = context;
    if (unary->responded)
        request_done(&unary->request, delivered ? NULL : &unknown);
    else
        request_done(&unary->request, &gone);
    free(unary);
}

/* `destination` and `buffer_size` are RecvBuf's. */
static dtf_code submit(dtf_node *node, struct server_call *call, const struct tensor_key *key,
                       dtf_bytes destination, uint64_t buffer_size, dtf_error *error)
{
    static const struct server_events events = {
        .on_written = on_written, .on_cancelled = on_cancelled, .on_closed = on_closed};
    struct request request = {.node = node, .reply = on_reply};
    char receiver[CONFIG_TASK_SIZE];
    dtf_code code;
    if ((code = request_from_key(&request, key, &destination, error)) != DTF_OK ||
        (code = device_task(destination, receiver, error)) != DTF_OK ||
        (code = fallback_check_allowed(node, error)) != DTF_OK)
        return code;
    if (request.name.size == 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "the buffer's key is empty");
    struct unary *unary = malloc(sizeof *unary + request.name.size);
    if (!unary)
        return error_copy(error, &no_memory);
    *unary = (struct unary){.request = request, .call = call, .buffer_size = buffer_size};
    unary->answer = (struct answer){.call = call, .reader = unary->receiver, .begin = pack_soon};
    unary->request.receiver = bytes_of(memcpy(unary->receiver, receiver, sizeof receiver));
    unary->request.name.data = memcpy(unary->name, request.name.data, request.name.size);
    server_call_watch(call, &events, unary);
    request_submit(&unary->request);
    return DTF_OK;
}

void unary_serve_recv_tensor(void *context, struct server_call *call, void *message)
{
    const Tensorflow__RecvTensorRequest *request = message;
    if (handshake_serve(context, call, request))
        return;
    struct tensor_key key = {.kind = TENSOR_KEY_RECV_TENSOR,
                             .flags = TENSOR_KEY_FULL_NAME,
                             .step = request->step_id,
                             .request_id = request->request_id,
                             .name = message_view(request->rendezvous_key)};
    dtf_error error;
    if (submit(context, call, &key, (dtf_bytes){0}, 0, &error) != DTF_OK)
        server_call_finish(call, &error);
}

void unary_serve_recv_buf(void *context, struct server_call *call, void *message)
{
    const Tensorflow__RecvBufRequest *request = message;
    struct tensor_key key = {.kind = TENSOR_KEY_RECV_BUF,
                             .flags = TENSOR_KEY_FULL_NAME,
                             .step = request->step_id,
                             .request_id = request->request_id,
                             .incarnation = request->src_incarnation,
                             .device = message_view(request->src_device),
                             .name = message_view(request->buf_rendezvous_key)};
    dtf_error error;
    if (submit(context, call, &key, message_view(request->dst_device), (uint64_t)request->num_bytes,
               &error) != DTF_OK)
        server_call_finish(call, &error);
}
