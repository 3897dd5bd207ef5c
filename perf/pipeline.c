#include "pipeline.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

/* Operations have no deadlines of their own; the waiting thread looks at their progress this often. */
#define WATCH_INTERVAL_NS NS_PER_S

void pipeline_init(struct pipeline *pipeline, uint64_t first, uint64_t steps, uint64_t slots)
{
    *pipeline = (struct pipeline){.end_step = first + steps, .running_slots = slots};
    atomic_init(&pipeline->next_step, first + slots);
    pthread_mutex_init(&pipeline->lock, NULL);
    pthread_cond_init(&pipeline->changed, NULL);
}

void pipeline_retire(void *context, const dtf_error *error)
{
    struct pipeline *pipeline = context;
    pthread_mutex_lock(&pipeline->lock);
    if (error && !pipeline->error.code)
        pipeline->error = *error;
    if (--pipeline->running_slots == 0)
        pipeline->finished_ns = clock_now();
    if (error || pipeline->running_slots == 0)
        pthread_cond_signal(&pipeline->changed);
    pthread_mutex_unlock(&pipeline->lock);
}

static uint64_t progress(struct pipeline *pipeline)
{
    return atomic_load_explicit(&pipeline->next_step, memory_order_relaxed) - pipeline->running_slots;
}

/* With the lock held. Returns false on a stall. */
static bool watch(struct pipeline *pipeline, uint64_t stall_ms)
{
    uint64_t seen = progress(pipeline);
    uint64_t seen_at = clock_now();
    while (pipeline->running_slots && !pipeline->error.code) {
        uint64_t now = clock_now();
        if (progress(pipeline) != seen) {
            seen = progress(pipeline);
            seen_at = now;
        } else if (now - seen_at >= stall_ms * NS_PER_MS) {
            return false;
        }
        cond_wait_until(&pipeline->changed, &pipeline->lock, now + WATCH_INTERVAL_NS);
    }
    return true;
}

dtf_code pipeline_finish(struct pipeline *pipeline, dtf_node *node, uint64_t stall_ms, const char *awaited,
                         dtf_error *error)
{
    pthread_mutex_lock(&pipeline->lock);
    if (!watch(pipeline, stall_ms))
        error_format(&pipeline->error, DTF_DEADLINE_EXCEEDED,
                     "wait for %s: no progress for %g s; check the other end, or raise --timeout", awaited,
                     (double)stall_ms / 1000);
    dtf_code code = pipeline->error.code;
    pthread_mutex_unlock(&pipeline->lock);
    if (code) {
        dtf_node_stop(node);
        *error = pipeline->error;
    }
    pthread_cond_destroy(&pipeline->changed);
    pthread_mutex_destroy(&pipeline->lock);
    return code;
}
