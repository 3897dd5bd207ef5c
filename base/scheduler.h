/* The node's thread for timeouts, and for work that may not run inside the call that causes it. It shares its
 * owner's lock, which the caller holds for every function but scheduler_create and scheduler_destroy. */
#ifndef DTF_BASE_SCHEDULER_H
#define DTF_BASE_SCHEDULER_H

#include "base/deadlines.h"
#include "base/job.h"

#include <dtf/error.h>

#include <pthread.h>

struct scheduler;

struct timer {
    struct deadline deadline;
    void (*expire)(struct timer *timer); /* With the lock, so it never runs after scheduler_disarm. */
};

dtf_code scheduler_create(pthread_mutex_t *lock, struct scheduler **scheduler, dtf_error *error);

/* Blocks until the jobs that were posted have run. */
void scheduler_destroy(struct scheduler *scheduler);

void scheduler_post(struct scheduler *scheduler, struct job *job, void (*run)(struct job *job));

/* False if memory ran out. */
bool scheduler_arm(struct scheduler *scheduler, struct timer *timer, uint64_t at,
                   void (*expire)(struct timer *));

/* Harmless for a timer that isn't armed. */
void scheduler_disarm(struct scheduler *scheduler, struct timer *timer);

/* The time after a timeout, or 0 for none, which a timeout of centuries is too. */
uint64_t deadline_after(uint64_t timeout_ms);

#endif
