#include "control/hop.h"

#include "base/error.h"

#include <stdlib.h>

struct hop {
    dtf_executor executor;
    hop_fn call;
    void (*callback)(void);
    void *context;
    void *result;
    dtf_error error;
};

dtf_code hop_create(const dtf_executor *executor, hop_fn call, void (*callback)(void), void *context,
                    struct hop **hop, dtf_error *error)
{
    if (!executor->post)
        return error_set(error, DTF_INVALID_ARGUMENT, "the executor's `post` is NULL");
    *hop = malloc(sizeof **hop);
    if (!*hop)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    **hop = (struct hop){.executor = *executor, .call = call, .callback = callback, .context = context};
    return DTF_OK;
}

static void run(void *task)
{
    struct hop *hop = task;
    hop->call(hop->callback, hop->context, hop->error.code == DTF_OK ? NULL : &hop->error, hop->result);
    free(hop);
}

void hop_post(struct hop *hop, const dtf_error *error, void *result)
{
    if (error)
        hop->error = *error;
    hop->result = result;
    hop->executor.post(hop->executor.context, run, hop);
}

static void call_done(void (*callback)(void), void *context, const dtf_error *error, void *result)
{
    (void)result;
    ((dtf_done_fn)callback)(context, error);
}

static void post_done(void *hop, const dtf_error *error)
{
    hop_post(hop, error, NULL);
}

dtf_code hop_redirect(const dtf_executor *executor, dtf_done_fn *done, void **context, dtf_error *error)
{
    if (!executor)
        return DTF_OK;
    struct hop *hop;
    dtf_code code = hop_create(executor, call_done, (void (*)(void)) * done, *context, &hop, error);
    if (code == DTF_OK) {
        *done = post_done;
        *context = hop;
    }
    return code;
}
