/* The blocking forms, on top of the asynchronous ones. */
#include "base/sized.h"
#include "base/waiter.h"

#include <dtf/transfer.h>

static void on_tensor(void *waiter, const dtf_error *error, dtf_tensor *tensor)
{
    waiter_wake(waiter, error, tensor);
}

/* The caller may be the executor's only thread. */
static dtf_recv_args without_executor(const dtf_recv_args *theirs)
{
    dtf_recv_args args;
    sized_read(&args, sizeof args, theirs);
    args.executor = NULL;
    return args;
}

dtf_code dtf_send(dtf_node *node, const dtf_send_args *theirs, const dtf_tensor *tensor, dtf_error *error)
{
    dtf_send_args args;
    sized_read(&args, sizeof args, theirs);
    args.executor = NULL;
    struct waiter waiter = waiter_for(error);
    return waiter_finish(&waiter, dtf_send_async(node, &args, tensor, waiter_done, &waiter, NULL, error));
}

dtf_code dtf_recv_tensor(dtf_node *node, const dtf_recv_args *theirs, dtf_tensor **tensor, dtf_error *error)
{
    if (!tensor)
        return error_set(error, DTF_INVALID_ARGUMENT, "receive: the place for the result is NULL");
    dtf_recv_args args = without_executor(theirs);
    struct waiter waiter = waiter_for(error);
    dtf_code code =
        waiter_finish(&waiter, dtf_recv_tensor_async(node, &args, on_tensor, &waiter, NULL, error));
    *tensor = waiter.result;
    return code;
}

dtf_code dtf_recv_buf(dtf_node *node, const dtf_recv_args *theirs, void *buffer, size_t size,
                      dtf_error *error)
{
    dtf_recv_args args = without_executor(theirs);
    struct waiter waiter = waiter_for(error);
    return waiter_finish(&waiter,
                         dtf_recv_buf_async(node, &args, buffer, size, waiter_done, &waiter, NULL, error));
}
