/* A thread for timeouts, and for work that may not run inside the call that causes it. It shares its owner's
 * lock, which the caller holds unless a comment says otherwise. */
#ifndef DTF_BASE_SCHEDULER_H
#define DTF_BASE_SCHEDULER_H

#include "base/clock.h"
#include "base/deadlines.h"
#include "base/job.h"

#include <dtf/error.h>

#include <pthread.h>

struct scheduler {
    pthread_mutex_t *lock;
    pthread_cond_t work;
    pthread_t thread;
    STAILQ_HEAD(, job) jobs;
    struct deadlines timers;
    /* No timer is earlier. It outlives the timer that set it, so that operations which end in time, one after
     * another, don't each wake the thread. */
    uint64_t wake_at;
    bool running, stopping;
};

struct timer {
    struct deadline deadline;
    void (*expire)(struct timer *timer); /* With the lock, so it never runs after scheduler_disarm. */
};

/* These three run without the lock. The stop blocks until the jobs that were posted have run. */
void scheduler_init(struct scheduler *scheduler, pthread_mutex_t *lock);
void scheduler_stop(struct scheduler *scheduler);
void scheduler_free(struct scheduler *scheduler);

/* Call it before the first job or timer. Harmless when it is running already. */
dtf_code scheduler_start(struct scheduler *scheduler, const char *thread_name, dtf_error *error);

void scheduler_post(struct scheduler *scheduler, struct job *job, void (*run)(struct job *job));

/* False if memory ran out. */
bool scheduler_arm(struct scheduler *scheduler, struct timer *timer, uint64_t at,
                   void (*expire)(struct timer *));

static inline bool timer_is_armed(const struct timer *timer)
{
    return timer->deadline.position != 0;
}

/* Harmless for a timer that isn't armed. */
static inline void scheduler_disarm(struct scheduler *scheduler, struct timer *timer)
{
    if (timer_is_armed(timer))
        deadlines_remove(&scheduler->timers, &timer->deadline);
}

#endif
