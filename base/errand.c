#include "base/errand.h"

#include "base/clock.h"
#include "base/thread.h"

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    errand->run(errand);
    sem_post(&errand->finished);
    return NULL;
}

void errand_start(struct errand *errand, void (*run)(struct errand *errand))
{
    errand->run = run;
    sem_init(&errand->finished, 0, 0);
    errand->has_thread = thread_start(&errand->thread, "dtf-errand", run_errand, errand, NULL) == DTF_OK;
    if (!errand->has_thread)
        run(errand);
}

bool errand_wait(struct errand *errand, uint64_t deadline_ns)
{
    struct timespec deadline = clock_timespec(deadline_ns);
    if (errand->has_thread && sem_clockwait(&errand->finished, CLOCK_MONOTONIC, &deadline) == 0) {
        pthread_join(errand->thread, NULL);
        errand->has_thread = false;
    }
    return !errand->has_thread;
}
