#include "base/executor.h"

#include "base/error.h"

#include <stdlib.h>

struct posted_callback {
    dtf_executor executor;
    callback_caller call;
    void (*callback)(void);
    void *context;
    void *result;
    dtf_error error;
};

dtf_code executor_prepare(const dtf_executor *executor, callback_caller call, void (*callback)(void),
                          void *context, struct posted_callback **posted, dtf_error *error)
{
    if (!executor->post)
        return error_set(error, DTF_INVALID_ARGUMENT, "the executor's `post` is NULL");
    *posted = malloc(sizeof **posted);
    if (!*posted)
        return error_no_memory(error);
    **posted = (struct posted_callback){
        .executor = *executor, .call = call, .callback = callback, .context = context};
    return DTF_OK;
}

static void run(void *task)
{
    struct posted_callback *posted = task;
    posted->call(posted->callback, posted->context, posted->error.code == DTF_OK ? NULL : &posted->error,
                 posted->result);
    free(posted);
}

void executor_post(struct posted_callback *posted, const dtf_error *error, void *result)
{
    if (error)
        posted->error = *error;
    posted->result = result;
    posted->executor.post(posted->executor.context, run, posted);
}

static void call_done(void (*callback)(void), void *context, const dtf_error *error, void *result)
{
    (void)result;
    ((dtf_done_fn)callback)(context, error);
}

static void post_done(void *posted, const dtf_error *error)
{
    executor_post(posted, error, NULL);
}

dtf_code executor_redirect(const dtf_executor *executor, dtf_done_fn *done, void **context, dtf_error *error)
{
    if (!executor)
        return DTF_OK;
    struct posted_callback *posted;
    dtf_code code = executor_prepare(executor, call_done, (void (*)(void)) * done, *context, &posted, error);
    if (code == DTF_OK) {
        *done = post_done;
        *context = posted;
    }
    return code;
}
