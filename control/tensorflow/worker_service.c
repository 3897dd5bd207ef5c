/* The part that serves TensorFlow's WorkerService. */
#include "base/error.h"
#include "base/macros.h"
#include "control/part.h"
#include "control/peers/callers.h"
#include "control/peers/device.h"
#include "control/proto/methods.h"
#include "control/rpc/message.h"
#include "control/transfer/grpc/unary_budget.h"
#include "control/transfer/grpc/unary_sender.h"
#include "control/transfer/sessions.h"
#include "control/transfer/steps.h"
#include "control/transfer/sweep.h"
#include "worker.pb-c.h"

#include <stdlib.h>

static void respond_empty(struct server_call *call)
{
    Tensorflow__EmptyMessage response = TENSORFLOW__EMPTY_MESSAGE__INIT;
    server_call_respond(call, &response.base);
}

static void serve_get_status(void *node, struct server_call *call, void *message)
{
    (void)message;
    struct device_list devices;
    device_list_init(&devices, node);
    Tensorflow__GetStatusResponse response = TENSORFLOW__GET_STATUS_RESPONSE__INIT;
    response.n_device_attributes = COUNT_OF(devices.all);
    response.device_attributes = devices.all;
    server_call_respond(call, &response.base);
}

/* A process that only has a task's name must not end this job's steps. */
static bool refuse_impostor(struct server_call *call)
{
    dtf_error error;
    bool refused = caller_check_task(call, &error) != DTF_OK;
    if (refused)
        server_call_finish(call, &error);
    return refused;
}

static void serve_create_session(void *node, struct server_call *call, void *message)
{
    if (refuse_impostor(call))
        return;
    const Tensorflow__CreateWorkerSessionRequest *request = message;
    dtf_bytes handle = {request->session_handle.data, request->session_handle.len};
    struct session_master master = {{request->master_task.data, request->master_task.len},
                                    request->master_incarnation};
    dtf_error error;
    if (worker_session_create(node, handle, master, &error) == DTF_OK)
        respond_empty(call);
    else
        server_call_finish(call, &error);
}

static void serve_delete_session(void *node, struct server_call *call, void *message)
{
    if (refuse_impostor(call))
        return;
    const Tensorflow__DeleteWorkerSessionRequest *request = message;
    worker_session_delete(node, message_view(request->session_handle));
    respond_empty(call);
}

static void serve_cleanup_graph(void *node, struct server_call *call, void *message)
{
    if (refuse_impostor(call))
        return;
    const Tensorflow__CleanupGraphRequest *request = message;
    step_clean_up(node, request->step_id);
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
    if (refuse_impostor(call))
        return;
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
    step_abort(node, request->step_id, &cause);
    respond_empty(call);
}

static dtf_code create(dtf_node *node, dtf_error *error)
{
    struct worker *worker = node->worker = calloc(1, sizeof *worker);
    if (!worker)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");
    table_init(&worker->steps);
    table_init(&worker->sessions);
    if (node->self)
        device_name(node->name, worker->device);
    TAILQ_INIT(&worker->aborted);
    return answers_create(node, error);
}

static void destroy(dtf_node *node)
{
    struct worker *worker = node->worker;
    if (!worker)
        return;
    answers_destroy(node);
    steps_destroy(worker);
    worker_sessions_destroy(worker);
    free(worker->request_ids);
    free(worker);
}

static bool is_with_task(const struct sweep *sweep, int64_t step, dtf_bytes task)
{
    (void)step;
    return bytes_equal(task, bytes_of(sweep->context));
}

static void lose_task(dtf_node *node, const char *task, const dtf_error *cause)
{
    pthread_mutex_lock(&node->lock);
    struct sweep sweep = {is_with_task, task, cause_create(cause)};
    sweep_finish(node, &sweep, sweep_start(node, &sweep));
    pthread_mutex_unlock(&node->lock);
}

static const struct server_method methods[] = {
    {.name = METHOD_RECV_TENSOR,
     .request_type = &tensorflow__recv_tensor_request__descriptor,
     .serve = unary_serve_recv_tensor,
     .needs_task = true},
    {.name = METHOD_RECV_BUF,
     .request_type = &tensorflow__recv_buf_request__descriptor,
     .serve = unary_serve_recv_buf},
    {.name = METHOD_GET_STATUS,
     .request_type = &tensorflow__get_status_request__descriptor,
     .serve = serve_get_status},
    {.name = METHOD_CREATE_WORKER_SESSION,
     .request_type = &tensorflow__create_worker_session_request__descriptor,
     .serve = serve_create_session,
     .needs_task = true},
    {.name = METHOD_DELETE_WORKER_SESSION,
     .request_type = &tensorflow__delete_worker_session_request__descriptor,
     .serve = serve_delete_session,
     .needs_task = true},
    {.name = METHOD_CLEANUP_GRAPH,
     .request_type = &tensorflow__cleanup_graph_request__descriptor,
     .serve = serve_cleanup_graph,
     .needs_task = true},
    {.name = METHOD_CLEANUP_ALL,
     .request_type = &tensorflow__empty_message__descriptor,
     .serve = serve_cleanup_all},
    {.name = METHOD_ABORT_STEP,
     .request_type = &tensorflow__abort_step_request__descriptor,
     .serve = serve_abort_step,
     .needs_task = true},
    {0}};

const struct part worker_part = {
    .methods = methods, .create = create, .stop = answers_stop, .destroy = destroy, .lose_task = lose_task};
