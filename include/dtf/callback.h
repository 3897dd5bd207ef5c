/* How an asynchronous operation ends.
 *
 * A function that takes a callback does not block, and does not run the callback before it returns. If it
 * returns DTF_OK, the callback runs exactly once, outside any lock; if not, never. Once it runs, nothing
 * reads or writes the operation's memory again. Names, shapes and option structs are copied.
 *
 * Unless the operation names an executor, its callback runs on a thread of the node's. There it may start and
 * cancel operations, but must not block, so it can't use the blocking forms. */
#ifndef DTF_CALLBACK_H
#define DTF_CALLBACK_H

#include <dtf/error.h>
#include <dtf/node.h>

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Names an operation for dtf_cancel. Never 0. It is written before the callback can run. */
typedef uint64_t dtf_operation;

typedef void (*dtf_done_fn)(void *context, const dtf_error *error);

/* A thread pool or event loop of the caller's, on which callbacks may block. `post` is called on a thread of
 * the node's, must not block, and has `run(task)` called exactly once. dtf_node_stop waits for the posts, but
 * not for what they run, so drain the executor before dtf_node_destroy. The blocking forms ignore it. */
typedef struct dtf_executor {
    void (*post)(void *context, void (*run)(void *task), void *task);
    void *context;
} dtf_executor;

/* The operation completes with DTF_CANCELLED within a bounded time, unless it completes otherwise first.
 * Does not block. Harmless for an operation that is done. */
DTF_EXPORT void dtf_cancel(dtf_node *node, dtf_operation operation);

#ifdef __cplusplus
}
#endif

#endif
