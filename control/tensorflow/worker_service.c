/* The part that serves TensorFlow's WorkerService. */
#include "base/error.h"
#include "base/macros.h"
#include "control/peers/handshake.h"
#include "control/proto/methods.h"
#include "control/rpc/message.h"
#include "control/tensorflow/device_list.h"
#include "control/tensorflow/services.h"
#include "control/transfer/transfer.h"

static void respond_empty(struct server_call *call)
{
    Tensorflow__EmptyMessage response = TENSORFLOW__EMPTY_MESSAGE__INIT;
    server_call_respond(call, &response.base);
}

static void serve_get_status(void *node, struct server_call *call, void *message)
{
    (void)message;
    struct device_list devices;
    device_list_init(&devices, parts_of(node)->self);
    Tensorflow__GetStatusResponse response = TENSORFLOW__GET_STATUS_RESPONSE__INIT;
    response.n_device_attributes = COUNT_OF(devices.all);
    response.device_attributes = devices.all;
    server_call_respond(call, &response.base);
}

static void serve_recv_tensor(void *node, struct server_call *call, void *message)
{
    const Tensorflow__RecvTensorRequest *request = message;
    if (handshake_serve(parts_of(node)->router, call, request))
        return;
    struct tensor_key key = {.kind = TENSOR_KEY_RECV_TENSOR,
                             .flags = TENSOR_KEY_FULL_NAME,
                             .step = request->step_id,
                             .request_id = request->request_id,
                             .name = message_view(request->rendezvous_key)};
    transfer_serve_unary(parts_of(node)->transfer, call, &key, (dtf_bytes){0}, 0);
}

static void serve_recv_buf(void *node, struct server_call *call, void *message)
{
    const Tensorflow__RecvBufRequest *request = message;
    struct tensor_key key = {.kind = TENSOR_KEY_RECV_BUF,
                             .flags = TENSOR_KEY_FULL_NAME,
                             .step = request->step_id,
                             .request_id = request->request_id,
                             .incarnation = request->src_incarnation,
                             .device = message_view(request->src_device),
                             .name = message_view(request->buf_rendezvous_key)};
    transfer_serve_unary(parts_of(node)->transfer, call, &key, message_view(request->dst_device),
                         (uint64_t)request->num_bytes);
}

static void serve_create_session(void *node, struct server_call *call, void *message)
{
    const Tensorflow__CreateWorkerSessionRequest *request = message;
    dtf_bytes handle = {request->session_handle.data, request->session_handle.len};
    struct session_master master = {{request->master_task.data, request->master_task.len},
                                    request->master_incarnation};
    dtf_error error;
    if (worker_session_create(parts_of(node)->transfer, handle, master, &error) == DTF_OK)
        respond_empty(call);
    else
        server_call_finish(call, &error);
}

static void serve_delete_session(void *node, struct server_call *call, void *message)
{
    const Tensorflow__DeleteWorkerSessionRequest *request = message;
    worker_session_delete(parts_of(node)->transfer, message_view(request->session_handle));
    respond_empty(call);
}

static void serve_cleanup_graph(void *node, struct server_call *call, void *message)
{
    const Tensorflow__CleanupGraphRequest *request = message;
    step_clean_up(parts_of(node)->transfer, request->step_id);
    respond_empty(call);
}

/* It clears resource containers, of which a C node has none. */
static void serve_cleanup_all(void *node, struct server_call *call, void *message)
{
    (void)node;
    (void)message;
    respond_empty(call);
}

static void serve_abort_step(void *node, struct server_call *call, void *message)
{
    static const dtf_error no_cause = {DTF_INVALID_ARGUMENT, "the cause's code is not that of an error"};
    const Tensorflow__AbortStepRequest *request = message;
    if (request->code <= DTF_OK || request->code > DTF_UNAUTHENTICATED) {
        server_call_finish(call, &no_cause);
        return;
    }
    dtf_error cause;
    error_format(&cause, (dtf_code)request->code, "%.*s",
                 (int)MIN(request->message.len, sizeof cause.message),
                 request->message.len > 0 ? (const char *)request->message.data : "");
    step_abort(parts_of(node)->transfer, request->step_id, &cause);
    respond_empty(call);
}

static const struct server_method methods[] = {
    {.name = METHOD_RECV_TENSOR,
     .request_type = &tensorflow__recv_tensor_request__descriptor,
     .serve = serve_recv_tensor,
     .needs_task = true},
    {.name = METHOD_RECV_BUF,
     .request_type = &tensorflow__recv_buf_request__descriptor,
     .serve = serve_recv_buf},
    {.name = METHOD_GET_STATUS,
     .request_type = &tensorflow__get_status_request__descriptor,
     .serve = serve_get_status},
    {.name = METHOD_CREATE_WORKER_SESSION,
     .request_type = &tensorflow__create_worker_session_request__descriptor,
     .serve = serve_create_session,
     .needs_task = true,
     .only_from_task = true},
    {.name = METHOD_DELETE_WORKER_SESSION,
     .request_type = &tensorflow__delete_worker_session_request__descriptor,
     .serve = serve_delete_session,
     .needs_task = true,
     .only_from_task = true},
    {.name = METHOD_CLEANUP_GRAPH,
     .request_type = &tensorflow__cleanup_graph_request__descriptor,
     .serve = serve_cleanup_graph,
     .needs_task = true,
     .only_from_task = true},
    {.name = METHOD_CLEANUP_ALL,
     .request_type = &tensorflow__empty_message__descriptor,
     .serve = serve_cleanup_all},
    {.name = METHOD_ABORT_STEP,
     .request_type = &tensorflow__abort_step_request__descriptor,
     .serve = serve_abort_step,
     .needs_task = true,
     .only_from_task = true},
    {0}};

const struct part worker_part = {.methods = methods};
