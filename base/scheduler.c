#include "base/scheduler.h"

#include "base/macros.h"
#include "base/thread.h"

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
        } else {
            cond_wait_until(&scheduler->work, scheduler->lock, scheduler->wake_at);
        }
    }
    pthread_mutex_unlock(scheduler->lock);
    return NULL;
}

void scheduler_init(struct scheduler *scheduler, pthread_mutex_t *lock)
{
    *scheduler = (struct scheduler){.lock = lock, .wake_at = CLOCK_NEVER};
    STAILQ_INIT(&scheduler->jobs);
    pthread_cond_init(&scheduler->work, NULL);
}

dtf_code scheduler_start(struct scheduler *scheduler, const char *thread_name, dtf_error *error)
{
    if (scheduler->running)
        return DTF_OK;
    dtf_code code = thread_start(&scheduler->thread, thread_name, run_scheduler, scheduler, error);
    scheduler->running = code == DTF_OK;
    return code;
}

void scheduler_stop(struct scheduler *scheduler)
{
    pthread_mutex_lock(scheduler->lock);
    scheduler->stopping = true;
    pthread_cond_signal(&scheduler->work);
    pthread_mutex_unlock(scheduler->lock);
    if (scheduler->running)
        pthread_join(scheduler->thread, NULL);
}

void scheduler_free(struct scheduler *scheduler)
{
    pthread_cond_destroy(&scheduler->work);
    deadlines_free(&scheduler->timers);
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
