/* The node's thread for timeouts, and for work that may not run inside the call that causes it. It shares its
 * owner's lock, which the caller holds for every function but executor_create and executor_destroy. */
#ifndef DTF_CONTROL_EXECUTOR_H
#define DTF_CONTROL_EXECUTOR_H

#include "base/deadlines.h"
#include "base/job.h"

#include <dtf/error.h>

#include <pthread.h>

struct executor;

struct timer {
    struct deadline deadline;
    void (*expire)(struct timer *timer); /* With the lock, so it never runs after executor_disarm. */
};

dtf_code executor_create(pthread_mutex_t *lock, struct executor **executor, dtf_error *error);

/* Blocks until the jobs that were posted have run. */
void executor_destroy(struct executor *executor);

void executor_post(struct executor *executor, struct job *job, void (*run)(struct job *job));

/* False if memory ran out. */
bool executor_arm(struct executor *executor, struct timer *timer, uint64_t at,
                  void (*expire)(struct timer *));

/* Harmless for a timer that isn't armed. */
void executor_disarm(struct executor *executor, struct timer *timer);

/* The time after a timeout, or 0 for none, which a timeout of centuries is too. */
uint64_t deadline_after(uint64_t timeout_ms);

#endif
