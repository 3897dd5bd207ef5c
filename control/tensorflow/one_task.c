/* The calls of <dtf/worker.h> that go to one task. */
#include "base/executor.h"
#include "base/sized.h"
#include "base/waiter.h"
#include "control/peers/calls.h"
#include "control/proto/methods.h"
#include "control/rpc/message.h"
#include "worker.pb-c.h"

#include <dtf/transfer.h>
#include <dtf/worker.h>

#include <stdlib.h>

struct status_call {
    dtf_status_fn done;
    void *context;
    struct posted_callback *posted; /* NULL without an executor. */
};

static const char *append(char **room, const char *text)
{
    size_t size = strlen(text) + 1;
    const char *copy = memcpy(*room, text, size);
    *room += size;
    return copy;
}

/* In one allocation. */
static dtf_task_status *copy_status(const Tensorflow__GetStatusResponse *response)
{
    size_t count = response->n_device_attributes;
    Tensorflow__DeviceAttributes *const *theirs = response->device_attributes;
    size_t size = sizeof(dtf_task_status) + count * sizeof(dtf_task_device);
    for (size_t i = 0; i < count; i++)
        size += strlen(theirs[i]->name) + strlen(theirs[i]->device_type) + 2;
    dtf_task_status *status = malloc(size);
    if (!status)
        return NULL;
    dtf_task_device *devices = (dtf_task_device *)(status + 1);
    char *room = (char *)(devices + count);
    for (size_t i = 0; i < count; i++) {
        devices[i].name = append(&room, theirs[i]->name);
        devices[i].type = append(&room, theirs[i]->device_type);
        devices[i].incarnation = theirs[i]->incarnation;
    }
    *status = (dtf_task_status){count, devices};
    return status;
}

static void on_status(void *context, const dtf_error *error, void *response)
{
    static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "get the status: out of memory"};
    struct status_call call = *(struct status_call *)context;
    free(context);
    dtf_task_status *status = error ? NULL : copy_status(response);
    if (!error && !status)
        error = &no_memory;
    if (call.posted)
        executor_post(call.posted, error, status);
    else
        call.done(call.context, error, status);
}

static void call_with_status(void (*callback)(void), void *context, const dtf_error *error, void *status)
{
    ((dtf_status_fn)callback)(context, error, status);
}

dtf_code dtf_get_status_async(dtf_node *node, const dtf_status_args *theirs, dtf_status_fn done,
                              void *context, dtf_operation *operation, dtf_error *error)
{
    dtf_status_args args;
    sized_read(&args, sizeof args, theirs);
    if (!args.task || !done)
        return refuse_args("get the status", theirs, "`task`", error);
    struct status_call *call = malloc(sizeof *call);
    if (!call)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "get the status of %s: out of memory", args.task);
    *call = (struct status_call){done, context, NULL};
    dtf_code code = DTF_OK;
    if (args.executor)
        code = executor_prepare(args.executor, call_with_status, (void (*)(void))done, context, &call->posted,
                                error);
    struct call_spec spec = {.action = "get the status of",
                             .task = args.task,
                             .method = METHOD_GET_STATUS,
                             .response_type = &tensorflow__get_status_response__descriptor,
                             .deadline_ns = deadline_after(args.timeout_ms),
                             .wait_for_peer = !args.fail_fast};
    Tensorflow__GetStatusRequest request = TENSORFLOW__GET_STATUS_REQUEST__INIT;
    if (code == DTF_OK)
        code = call_start(parts_of(node)->calls, &spec, &request.base, on_status, call, operation, error);
    if (code != DTF_OK) {
        free(call->posted);
        free(call);
    }
    return code;
}

static void wake(void *waiter, const dtf_error *error, dtf_task_status *status)
{
    waiter_wake(waiter, error, status);
}

dtf_code dtf_get_status(dtf_node *node, const dtf_status_args *theirs, dtf_task_status **status,
                        dtf_error *error)
{
    if (!status)
        return error_set(error, DTF_INVALID_ARGUMENT, "get the status: the place for the result is NULL");
    dtf_status_args args;
    sized_read(&args, sizeof args, theirs);
    args.executor = NULL;
    struct waiter waiter = waiter_for(error);
    dtf_code code = waiter_finish(&waiter, dtf_get_status_async(node, &args, wake, &waiter, NULL, error));
    *status = waiter.result;
    return code;
}

static dtf_code tell(dtf_node *node, struct call_spec spec, const ProtobufCMessage *request,
                     uint64_t timeout_ms, dtf_error *error)
{
    if (!spec.task)
        return error_set(error, DTF_INVALID_ARGUMENT, "%s a task: the task is NULL", spec.action);
    spec.response_type = &tensorflow__empty_message__descriptor;
    spec.deadline_ns = deadline_after(timeout_ms);
    return call_wait(parts_of(node)->calls, &spec, request, NULL, error);
}

static dtf_code read_handle(const char *action, const char *handle, ProtobufCBinaryData *field,
                            dtf_error *error)
{
    *field = message_bytes(handle, handle ? strnlen(handle, DTF_MAX_SESSION_HANDLE + 1) : 0);
    if (field->len == 0 || field->len > DTF_MAX_SESSION_HANDLE)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "%s a task: the handle is empty, or longer than %d bytes", action,
                         DTF_MAX_SESSION_HANDLE);
    return DTF_OK;
}

dtf_code dtf_create_worker_session(dtf_node *node, const char *task, const char *handle, uint64_t timeout_ms,
                                   dtf_error *error)
{
    struct call_spec spec = {
        .action = "create a worker session on", .task = task, .method = METHOD_CREATE_WORKER_SESSION};
    Tensorflow__CreateWorkerSessionRequest request = TENSORFLOW__CREATE_WORKER_SESSION_REQUEST__INIT;
    dtf_code code = read_handle(spec.action, handle, &request.session_handle, error);
    return code == DTF_OK ? tell(node, spec, &request.base, timeout_ms, error) : code;
}

dtf_code dtf_delete_worker_session(dtf_node *node, const char *task, const char *handle, uint64_t timeout_ms,
                                   dtf_error *error)
{
    struct call_spec spec = {
        .action = "delete a worker session on", .task = task, .method = METHOD_DELETE_WORKER_SESSION};
    Tensorflow__DeleteWorkerSessionRequest request = TENSORFLOW__DELETE_WORKER_SESSION_REQUEST__INIT;
    dtf_code code = read_handle(spec.action, handle, &request.session_handle, error);
    return code == DTF_OK ? tell(node, spec, &request.base, timeout_ms, error) : code;
}

dtf_code dtf_clear_resources(dtf_node *node, const char *task, uint64_t timeout_ms, dtf_error *error)
{
    struct call_spec spec = {.action = "clear the resources of", .task = task, .method = METHOD_CLEANUP_ALL};
    Tensorflow__EmptyMessage request = TENSORFLOW__EMPTY_MESSAGE__INIT;
    return tell(node, spec, &request.base, timeout_ms, error);
}
