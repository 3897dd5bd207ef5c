#include "control/executor.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/thread.h"

#include <stdlib.h>

#define LONGEST_TIMEOUT_MS (UINT64_C(1) << 42)

struct executor {
    pthread_mutex_t *lock;
    pthread_cond_t work;
    pthread_t thread;
    STAILQ_HEAD(, job) jobs;
    struct deadlines timers;
    /* No timer is earlier. It outlives the timer that set it, so that operations which end in time, one after
     * another, don't each wake the thread. */
    uint64_t wake_at;
    bool stopping;
};

static void expire_timers(struct executor *executor)
{
    uint64_t now = clock_now();
    if (now < executor->wake_at)
        return;
    for (struct deadline *due; (due = deadlines_pop_due(&executor->timers, now));) {
        struct timer *timer = CONTAINER_OF(due, struct timer, deadline);
        timer->expire(timer);
    }
    executor->wake_at = deadlines_next(&executor->timers);
}

static void *run_executor(void *argument)
{
    struct executor *executor = argument;
    pthread_mutex_lock(executor->lock);
    for (;;) {
        expire_timers(executor);
        struct job *job = STAILQ_FIRST(&executor->jobs);
        if (job) {
            STAILQ_REMOVE_HEAD(&executor->jobs, link);
            pthread_mutex_unlock(executor->lock);
            job->run(job);
            pthread_mutex_lock(executor->lock);
        } else if (executor->stopping) {
            break;
        } else if (executor->wake_at == CLOCK_NEVER) {
            pthread_cond_wait(&executor->work, executor->lock);
        } else {
            struct timespec until = clock_timespec(executor->wake_at);
            pthread_cond_clockwait(&executor->work, executor->lock, CLOCK_MONOTONIC, &until);
        }
    }
    pthread_mutex_unlock(executor->lock);
    return NULL;
}

dtf_code executor_create(pthread_mutex_t *lock, struct executor **created, dtf_error *error)
{
    struct executor *executor = calloc(1, sizeof *executor);
    if (!executor)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "start the node's thread: out of memory");
    executor->lock = lock;
    executor->wake_at = CLOCK_NEVER;
    STAILQ_INIT(&executor->jobs);
    pthread_cond_init(&executor->work, NULL);
    dtf_code code = thread_start(&executor->thread, "dtf-node", run_executor, executor, error);
    if (code != DTF_OK) {
        pthread_cond_destroy(&executor->work);
        free(executor);
        return code;
    }
    *created = executor;
    return DTF_OK;
}

void executor_destroy(struct executor *executor)
{
    pthread_mutex_lock(executor->lock);
    executor->stopping = true;
    pthread_cond_signal(&executor->work);
    pthread_mutex_unlock(executor->lock);
    pthread_join(executor->thread, NULL);
    pthread_cond_destroy(&executor->work);
    deadlines_free(&executor->timers);
    free(executor);
}

void executor_post(struct executor *executor, struct job *job, void (*run)(struct job *job))
{
    job->run = run;
    STAILQ_INSERT_TAIL(&executor->jobs, job, link);
    pthread_cond_signal(&executor->work);
}

bool executor_arm(struct executor *executor, struct timer *timer, uint64_t at, void (*expire)(struct timer *))
{
    timer->expire = expire;
    if (!deadlines_set(&executor->timers, &timer->deadline, at))
        return false;
    if (at < executor->wake_at) {
        executor->wake_at = at;
        pthread_cond_signal(&executor->work);
    }
    return true;
}

void executor_disarm(struct executor *executor, struct timer *timer)
{
    deadlines_remove(&executor->timers, &timer->deadline);
}

uint64_t deadline_after(uint64_t timeout_ms)
{
    return timeout_ms == 0 || timeout_ms > LONGEST_TIMEOUT_MS ? 0 : clock_now() + timeout_ms * NS_PER_MS;
}
