#include "base/scheduler.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/thread.h"

#include <stdlib.h>

#define LONGEST_TIMEOUT_MS (UINT64_C(1) << 42)

struct scheduler {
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

static void expire_timers(struct scheduler *scheduler)
{
    uint64_t now = clock_now();
    if (now < scheduler->wake_at)
        return;
    for (struct deadline *due; (due = deadlines_pop_due(&scheduler->timers, now));) {
        struct timer *timer = CONTAINER_OF(due, struct timer, deadline);
        timer->expire(timer);
    }
    scheduler->wake_at = deadlines_next(&scheduler->timers);
}

static void *run_scheduler(void *argument)
{
    struct scheduler *scheduler = argument;
    pthread_mutex_lock(scheduler->lock);
    for (;;) {
        expire_timers(scheduler);
        struct job *job = STAILQ_FIRST(&scheduler->jobs);
        if (job) {
            STAILQ_REMOVE_HEAD(&scheduler->jobs, link);
            pthread_mutex_unlock(scheduler->lock);
            job->run(job);
            pthread_mutex_lock(scheduler->lock);
        } else if (scheduler->stopping) {
            break;
        } else if (scheduler->wake_at == CLOCK_NEVER) {
            pthread_cond_wait(&scheduler->work, scheduler->lock);
        } else {
            struct timespec until = clock_timespec(scheduler->wake_at);
            pthread_cond_clockwait(&scheduler->work, scheduler->lock, CLOCK_MONOTONIC, &until);
        }
    }
    pthread_mutex_unlock(scheduler->lock);
    return NULL;
}

dtf_code scheduler_create(pthread_mutex_t *lock, struct scheduler **created, dtf_error *error)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "start the node's thread: out of memory");
    scheduler->lock = lock;
    scheduler->wake_at = CLOCK_NEVER;
    STAILQ_INIT(&scheduler->jobs);
    pthread_cond_init(&scheduler->work, NULL);
    dtf_code code = thread_start(&scheduler->thread, "dtf-node", run_scheduler, scheduler, error);
    if (code != DTF_OK) {
        pthread_cond_destroy(&scheduler->work);
        free(scheduler);
        return code;
    }
    *created = scheduler;
    return DTF_OK;
}

void scheduler_destroy(struct scheduler *scheduler)
{
    pthread_mutex_lock(scheduler->lock);
    scheduler->stopping = true;
    pthread_cond_signal(&scheduler->work);
    pthread_mutex_unlock(scheduler->lock);
    pthread_join(scheduler->thread, NULL);
    pthread_cond_destroy(&scheduler->work);
    deadlines_free(&scheduler->timers);
    free(scheduler);
}

void scheduler_post(struct scheduler *scheduler, struct job *job, void (*run)(struct job *job))
{
    job->run = run;
    STAILQ_INSERT_TAIL(&scheduler->jobs, job, link);
    pthread_cond_signal(&scheduler->work);
}

bool scheduler_arm(struct scheduler *scheduler, struct timer *timer, uint64_t at,
                   void (*expire)(struct timer *))
{
    timer->expire = expire;
    if (!deadlines_set(&scheduler->timers, &timer->deadline, at))
        return false;
    if (at < scheduler->wake_at) {
        scheduler->wake_at = at;
        pthread_cond_signal(&scheduler->work);
    }
    return true;
}

void scheduler_disarm(struct scheduler *scheduler, struct timer *timer)
{
    deadlines_remove(&scheduler->timers, &timer->deadline);
}

uint64_t deadline_after(uint64_t timeout_ms)
{
    return timeout_ms == 0 || timeout_ms > LONGEST_TIMEOUT_MS ? 0 : clock_now() + timeout_ms * NS_PER_MS;
}
