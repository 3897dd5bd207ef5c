/* Threads of the library's own. */
#ifndef DTF_BASE_THREAD_H
#define DTF_BASE_THREAD_H

#include <dtf/error.h>

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* The thread blocks every signal that isn't a fault, so that the program's handlers run on its own threads.
 * `name` has at most 15 characters. */
dtf_code thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                      dtf_error *error);

/* Waits for a signal, or until `deadline` on base/clock.h's time, which is none if 0 or CLOCK_NEVER. False if
 * the deadline has passed. */
bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t deadline);

/* Whether that many more threads could run now, with `spare` bytes of address space left. `name` as above. */
dtf_code threads_check_room(const char *name, unsigned count, size_t spare, dtf_error *error);

/* glibc reserves 64 MiB of address space for each thread that allocates. Under `ulimit -v`, this has the
 * process's threads share so few heaps that they take a small part of the limit. */
void threads_fit_address_limit(void);

#endif
