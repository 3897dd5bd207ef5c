/* Moves an operation's callback to the caller's executor. */
#ifndef DTF_CONTROL_HOP_H
#define DTF_CONTROL_HOP_H

#include <dtf/callback.h>

struct hop;

/* Runs on the executor, with what hop_post was given. */
typedef void (*hop_fn)(void (*callback)(void), void *context, const dtf_error *error, void *result);

/* Made when the operation starts, so that ending it needs no memory. `callback` is of any type, which `call`
 * knows. Free it with free() if the operation fails to start. */
dtf_code hop_create(const dtf_executor *executor, hop_fn call, void (*callback)(void), void *context,
                    struct hop **hop, dtf_error *error);

/* Copies the error. The hop is freed once it has run. */
void hop_post(struct hop *hop, const dtf_error *error, void *result);

/* For a dtf_done_fn: with an executor, replaces the callback and its context, which is then a hop. Without
 * one, changes nothing. */
dtf_code hop_redirect(const dtf_executor *executor, dtf_done_fn *done, void **context, dtf_error *error);

#endif
