#include "pipeline.h"

#include "failure.h"

#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* Operations have no deadlines of their own; the waiting thread looks at their progress this often. */
#define WATCH_INTERVAL_NS NS_PER_S

uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

void pipeline_init(struct pipeline *pipeline, uint64_t first, uint64_t steps, uint64_t slots)
{
    *pipeline = (struct pipeline){.end_step = first + steps, .running_slots = slots};
    atomic_init(&pipeline->next_step, first + slots);
    pthread_mutex_init(&pipeline->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&pipeline->changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

void pipeline_retire(void *context, const dtf_error *error)
{
    struct pipeline *pipeline = context;
    pthread_mutex_lock(&pipeline->lock);
    if (error && !pipeline->error.code)
        pipeline->error = *error;
    if (--pipeline->running_slots == 0)
        pipeline->finished_ns = monotonic_ns();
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
    uint64_t seen_at = monotonic_ns();
    while (pipeline->running_slots && !pipeline->error.code) {
        uint64_t now = monotonic_ns();
        if (progress(pipeline) != seen) {
            seen = progress(pipeline);
            seen_at = now;
        } else if (now - seen_at >= stall_ms * NS_PER_MS) {
            return false;
        }
        uint64_t wake = now + WATCH_INTERVAL_NS;
        struct timespec until = {(time_t)(wake / NS_PER_S), (long)(wake % NS_PER_S)};
        pthread_cond_timedwait(&pipeline->changed, &pipeline->lock, &until);
    }
    return true;
}

dtf_code pipeline_finish(struct pipeline *pipeline, dtf_node *node, uint64_t stall_ms, const char *awaited,
                         dtf_error *error)
{
    pthread_mutex_lock(&pipeline->lock);
    if (!watch(pipeline, stall_ms))
        failure_format(&pipeline->error, DTF_DEADLINE_EXCEEDED,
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
