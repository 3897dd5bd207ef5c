/* Asking a task for its status, worker sessions, and ending steps. The task may be a TensorFlow node.
 *
 * <dtf/callback.h> has the rules of the asynchronous forms. The others block, so not from a callback. A
 * timeout of 0 is none. */
#ifndef DTF_WORKER_H
#define DTF_WORKER_H

#include <dtf/callback.h>
#include <dtf/error.h>
#include <dtf/node.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dtf_task_device {
    const char *name;     /* Such as "/job:ps/replica:0/task:0/device:CPU:0". */
    const char *type;     /* Such as "CPU". */
    uint64_t incarnation; /* Random, and new each time that the task starts. */
} dtf_task_device;

typedef struct dtf_task_status {
    size_t device_count;
    const dtf_task_device *devices;
} dtf_task_status;

typedef struct dtf_status_args {
    uint32_t struct_size;
    const char *task; /* "JOB:INDEX" or "HOST:PORT". */
    uint64_t timeout_ms;
    bool fail_fast; /* Fail with DTF_UNAVAILABLE if the task isn't up, instead of waiting for it. */
    const dtf_executor *executor;
} dtf_status_args;

/* On success the status is the callee's, to be freed with free(). It may outlive the node. */
typedef void (*dtf_status_fn)(void *context, const dtf_error *error, dtf_task_status *status);

/* `operation` may be NULL. */
DTF_EXPORT dtf_code dtf_get_status_async(dtf_node *node, const dtf_status_args *args, dtf_status_fn done,
                                         void *context, dtf_operation *operation, dtf_error *error);
DTF_EXPORT dtf_code dtf_get_status(dtf_node *node, const dtf_status_args *args, dtf_task_status **status,
                                   dtf_error *error);

/* Lets the sends and receives of `task`, which may be this node's own, name `handle` as their session.
 * Deleting it aborts their steps on that task. Both are harmless when repeated. */
DTF_EXPORT dtf_code dtf_create_worker_session(dtf_node *node, const char *task, const char *handle,
                                              uint64_t timeout_ms, dtf_error *error);
DTF_EXPORT dtf_code dtf_delete_worker_session(dtf_node *node, const char *task, const char *handle,
                                              uint64_t timeout_ms, dtf_error *error);

/* CleanupAll: clears the default resource container of a TensorFlow task, and with it the variables there. It
 * changes nothing on a C node. */
DTF_EXPORT dtf_code dtf_clear_resources(dtf_node *node, const char *task, uint64_t timeout_ms,
                                        dtf_error *error);

typedef struct dtf_step_args {
    uint32_t struct_size;
    int64_t step;
    uint64_t timeout_ms;
    const dtf_executor *executor;
} dtf_step_args;

/* The rest act on this node at once, and tell all other tasks of the cluster side by side. They end when each
 * has answered or failed. An error names a task that was not told; the others were. They can't be cancelled,
 * as that would leave the cluster divided. */

/* Fails the step's pending and later sends and receives with the code and text of `cause`, and so that
 * dtf_error_is_derived is true. DTF_CANCELLED becomes DTF_ABORTED. Each node keeps the first cause that it
 * hears of, until the step is cleaned up. */
DTF_EXPORT dtf_code dtf_abort_step_async(dtf_node *node, const dtf_step_args *args, const dtf_error *cause,
                                         dtf_done_fn done, void *context, dtf_error *error);
DTF_EXPORT dtf_code dtf_abort_step(dtf_node *node, const dtf_step_args *args, const dtf_error *cause,
                                   dtf_error *error);

/* Fails what is still pending in the step with DTF_ABORTED, and forgets its cause and its session, so that
 * its number can be used again. */
DTF_EXPORT dtf_code dtf_cleanup_step_async(dtf_node *node, const dtf_step_args *args, dtf_done_fn done,
                                           void *context, dtf_error *error);
DTF_EXPORT dtf_code dtf_cleanup_step(dtf_node *node, const dtf_step_args *args, dtf_error *error);

#ifdef __cplusplus
}
#endif

#endif
