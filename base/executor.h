/* Moves an operation's callback to the caller's executor. */
#ifndef DTF_BASE_EXECUTOR_H
#define DTF_BASE_EXECUTOR_H

#include <dtf/callback.h>

struct posted_callback;

/* Runs on the executor, with what executor_post was given. */
typedef void (*callback_caller)(void (*callback)(void), void *context, const dtf_error *error, void *result);

/* Made when the operation starts, so that ending it needs no memory. `callback` is of any type, which `call`
 * knows. Free it with free() if the operation fails to start. */
dtf_code executor_prepare(const dtf_executor *executor, callback_caller call, void (*callback)(void),
                          void *context, struct posted_callback **posted, dtf_error *error);

/* Copies the error. It is freed once it has run. */
void executor_post(struct posted_callback *posted, const dtf_error *error, void *result);

/* For a dtf_done_fn: with an executor, replaces the callback and its context, which is then a
 * posted_callback. Without one, changes nothing. */
dtf_code executor_redirect(const dtf_executor *executor, dtf_done_fn *done, void **context, dtf_error *error);

#endif
