/* Threads for calls that block. A job that finds them all busy gets a new one, up to a limit, so it waits for
 * no other. They stay until they are stopped. */
#ifndef DTF_BASE_WORKERS_H
#define DTF_BASE_WORKERS_H

#include "base/job.h"

#include <dtf/error.h>

#include <stdbool.h>

#define DISK_MAX_THREADS 256

struct workers;

/* It has no thread yet. `name` is as for thread_start, and is kept. NULL if memory ran out. */
struct workers *workers_create(const char *name, unsigned most);

/* For calls that a disk or a file server may hold up for any time. */
static inline struct workers *workers_for_disks(void)
{
    return workers_create("dtf-disk", DISK_MAX_THREADS);
}

/* Makes sure of one thread, so that a post can't fail. */
dtf_code workers_prepare(struct workers *threads, dtf_error *error);

/* After workers_prepare. Any thread, under any lock. */
void workers_post(struct workers *threads, struct job *job, void (*run)(struct job *job));

/* True if the job had not begun. Then it never does. */
bool workers_withdraw(struct workers *threads, struct job *job);

/* Blocks until the jobs have run, and ends the threads. */
void workers_stop(struct workers *threads);

/* Stops them first. NULL is harmless. */
void workers_destroy(struct workers *threads);

#endif
