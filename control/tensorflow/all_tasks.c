/* The calls of <dtf/worker.h> that end a step on every task. */
#include "base/executor.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/sized.h"
#include "base/waiter.h"
#include "control/peers/calls.h"
#include "control/peers/directory.h"
#include "control/proto/methods.h"
#include "control/rpc/message.h"
#include "control/transfer/transfer.h"
#include "worker.pb-c.h"

#include <dtf/worker.h>

#include <inttypes.h>
#include <stdlib.h>

struct notice {
    struct round *round;
    const char *task;
};

/* One notice to each task. */
struct round {
    struct calls *calls;
    struct cluster *cluster; /* Holds the tasks' names. */
    const char *verb;
    int64_t step;
    uint64_t deadline;
    dtf_done_fn done;
    void *context;
    struct job job;
    atomic_size_t pending; /* Notices, and one for the function that sends them. */
    atomic_size_t failures;
    dtf_error first_failure;
    struct notice notices[];
};

static void free_round(struct round *round)
{
    cluster_release(round->cluster);
    free(round);
}

static void finish(struct job *job)
{
    struct round *round = CONTAINER_OF(job, struct round, job);
    dtf_error *error = round->failures > 0 ? &round->first_failure : NULL;
    if (error)
        error_format(error, error->code, "%s step %" PRId64 ": %zu of the tasks could not be told: %s",
                     round->verb, round->step, (size_t)round->failures, error->message);
    round->done(round->context, error);
    free_round(round);
}

static void on_answer(void *context, const dtf_error *error, void *response)
{
    (void)response;
    struct round *round = ((struct notice *)context)->round;
    if (error && round->failures++ == 0)
        round->first_failure = *error;
    if (--round->pending == 0)
        finish(&round->job);
}

static void tell(struct notice *notice, const char *method, const ProtobufCMessage *request,
                 call_done_fn done)
{
    struct call_spec spec = {.action = "tell",
                             .task = notice->task,
                             .method = method,
                             .response_type = &tensorflow__empty_message__descriptor,
                             .deadline_ns = notice->round->deadline};
    dtf_error error;
    if (call_start(notice->round->calls, &spec, request, done, notice, NULL, &error) != DTF_OK)
        on_answer(notice, &error, NULL);
}

static void tell_to_clean_up(struct notice *notice)
{
    Tensorflow__CleanupGraphRequest request = TENSORFLOW__CLEANUP_GRAPH_REQUEST__INIT;
    request.step_id = notice->round->step;
    tell(notice, METHOD_CLEANUP_GRAPH, &request.base, on_answer);
}

/* TensorFlow has no call that aborts a step, but CleanupGraph at least fails what waits in it. */
static void on_abort_answer(void *notice, const dtf_error *error, void *response)
{
    if (error && error->code == DTF_UNIMPLEMENTED)
        tell_to_clean_up(notice);
    else
        on_answer(notice, error, response);
}

static void tell_to_abort(struct notice *notice, const dtf_error *cause)
{
    Tensorflow__AbortStepRequest request = TENSORFLOW__ABORT_STEP_REQUEST__INIT;
    request.step_id = notice->round->step;
    request.code = (int32_t)cause->code;
    request.message = message_text(cause->message);
    tell(notice, METHOD_ABORT_STEP, &request.base, on_abort_answer);
}

/* Without a cause, it cleans up. */
static dtf_code start_round(dtf_node *node, const dtf_step_args *args, const dtf_error *cause,
                            dtf_done_fn done, void *context, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("end a step", error);
    const char *verb = cause ? "abort" : "clean up";
    const struct parts *parts = parts_of(node);
    if (args->struct_size == 0)
        return refuse_unsized(cause ? "abort a step" : "clean up a step", "args", error);
    if (!done)
        return error_set(error, DTF_INVALID_ARGUMENT, "%s a step: the callback is NULL", verb);
    struct cluster *cluster = cluster_hold(parts->directory);
    size_t count;
    const struct config_task *tasks = config_tasks(cluster->config, &count);
    struct round *round = malloc(sizeof *round + count * sizeof round->notices[0]);
    if (!round) {
        cluster_release(cluster);
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "%s step %" PRId64 ": out of memory", verb,
                         args->step);
    }
    *round = (struct round){.calls = parts->calls,
                            .cluster = cluster,
                            .verb = verb,
                            .step = args->step,
                            .deadline = deadline_after(args->timeout_ms),
                            .done = done,
                            .context = context};
    dtf_code code = executor_redirect(args->executor, &round->done, &round->context, error);
    if (code != DTF_OK) {
        free_round(round);
        return code;
    }
    size_t others = 0;
    for (size_t i = 0; i < count; i++)
        if (!identity_is_task(parts->self, tasks[i].name))
            round->notices[others++] = (struct notice){round, tasks[i].name};
    round->pending = others + 1;

    if (cause)
        step_abort(parts->transfer, args->step, cause);
    else
        step_clean_up(parts->transfer, args->step);
    for (size_t i = 0; i < others; i++)
        if (cause)
            tell_to_abort(&round->notices[i], cause);
        else
            tell_to_clean_up(&round->notices[i]);
    if (--round->pending > 0 || calls_post(round->calls, &round->job, finish))
        return DTF_OK;
    if (args->executor)
        free(round->context);
    free_round(round);
    return error_set(error, DTF_FAILED_PRECONDITION, "%s step %" PRId64 ": this node has stopped", verb,
                     args->step);
}

dtf_code dtf_abort_step_async(dtf_node *node, const dtf_step_args *theirs, const dtf_error *cause,
                              dtf_done_fn done, void *context, dtf_error *error)
{
    if (!cause || cause->code <= DTF_OK || cause->code > DTF_UNAUTHENTICATED)
        return error_set(error, DTF_INVALID_ARGUMENT, "abort a step: the cause is NULL, or is not an error");
    dtf_step_args args;
    sized_read(&args, sizeof args, theirs);
    dtf_error root;
    error_format(&root, cause->code, "%.*s (on %s)", (int)sizeof cause->message, cause->message,
                 parts_of(node)->self->name);
    if (dtf_error_is_derived(&root))
        error_copy(&root, cause);
    return start_round(node, &args, &root, done, context, error);
}

dtf_code dtf_cleanup_step_async(dtf_node *node, const dtf_step_args *theirs, dtf_done_fn done, void *context,
                                dtf_error *error)
{
    dtf_step_args args;
    sized_read(&args, sizeof args, theirs);
    return start_round(node, &args, NULL, done, context, error);
}

dtf_code dtf_abort_step(dtf_node *node, const dtf_step_args *theirs, const dtf_error *cause, dtf_error *error)
{
    dtf_step_args args;
    sized_read(&args, sizeof args, theirs);
    args.executor = NULL;
    struct waiter waiter = waiter_for(error);
    return waiter_finish(&waiter, dtf_abort_step_async(node, &args, cause, waiter_done, &waiter, error));
}

dtf_code dtf_cleanup_step(dtf_node *node, const dtf_step_args *theirs, dtf_error *error)
{
    dtf_step_args args;
    sized_read(&args, sizeof args, theirs);
    args.executor = NULL;
    struct waiter waiter = waiter_for(error);
    return waiter_finish(&waiter, dtf_cleanup_step_async(node, &args, waiter_done, &waiter, error));
}
