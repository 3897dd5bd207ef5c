/* Keeps a number of operations in flight over a range of steps.
 *
 * A slot is a chain of operations, each started by the callback of the one before. Slot i starts with step
 * `first + i`, then claims steps until there is none left, and retires. */
#ifndef DTF_PERF_PIPELINE_H
#define DTF_PERF_PIPELINE_H

#include <dtf/node.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct pipeline {
    atomic_uint_fast64_t next_step;
    uint64_t end_step;
    pthread_mutex_t lock; /* For the rest. */
    pthread_cond_t changed;
    uint64_t running_slots;
    uint64_t finished_ns; /* When the last slot retired. */
    dtf_error error;      /* The first one. */
};

/* `slots` is at most `steps`. */
void pipeline_init(struct pipeline *pipeline, uint64_t first, uint64_t steps, uint64_t slots);

/* Any thread. */
static inline bool pipeline_claim(struct pipeline *pipeline, uint64_t *step)
{
    uint64_t claimed = atomic_fetch_add_explicit(&pipeline->next_step, 1, memory_order_relaxed);
    if (claimed >= pipeline->end_step)
        return false;
    *step = claimed;
    return true;
}

/* Ends a slot. It is a dtf_done_fn, so it can be the callback of a slot of one operation. */
void pipeline_retire(void *pipeline, const dtf_error *error);

/* Blocks until every slot has retired, and releases the pipeline. If a slot fails, or none advances for
 * `stall_ms`, it stops the node, so that in any case no callback runs afterwards. `awaited` is for the
 * message. */
dtf_code pipeline_finish(struct pipeline *pipeline, dtf_node *node, uint64_t stall_ms, const char *awaited,
                         dtf_error *error);

#endif
