/* Threads for calls that a disk or a file server may hold up for any time. A job that finds them all busy
 * gets a new one, so it waits for no other. They stay until they are stopped. */
#ifndef DTF_BASE_DISK_THREADS_H
#define DTF_BASE_DISK_THREADS_H

#include "base/job.h"

#include <dtf/error.h>

#define DISK_MAX_THREADS 256

struct disk_threads;

/* It has no thread yet. NULL if memory ran out. */
struct disk_threads *disk_threads_create(void);

/* Makes sure of one thread, so that a post can't fail. */
dtf_code disk_threads_prepare(struct disk_threads *threads, dtf_error *error);

/* After disk_threads_prepare. Any thread, under any lock. */
void disk_threads_post(struct disk_threads *threads, struct job *job, void (*run)(struct job *job));

/* Blocks until the jobs have run, and ends the threads. */
void disk_threads_stop(struct disk_threads *threads);

/* Stops them first. NULL is harmless. */
void disk_threads_destroy(struct disk_threads *threads);

#endif
