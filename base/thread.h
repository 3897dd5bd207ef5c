/* Threads of the library's own. */
#ifndef DTF_BASE_THREAD_H
#define DTF_BASE_THREAD_H

#include <dtf/error.h>

#include <pthread.h>

/* The thread blocks every signal that isn't a fault, so that the program's handlers run on its own threads.
 * `name` has at most 15 characters. */
dtf_code thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                      dtf_error *error);

#endif
