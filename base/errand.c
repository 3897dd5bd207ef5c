#include "base/errand.h"

#include "base/clock.h"
#include "base/thread.h"

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    errand->run(errand);
    pthread_mutex_lock(&errand->lock);
    errand->has_run = true;
    pthread_cond_signal(&errand->changed);
    pthread_mutex_unlock(&errand->lock);
    return NULL;
}

static void clear(struct errand *errand)
{
    pthread_cond_destroy(&errand->changed);
    pthread_mutex_destroy(&errand->lock);
    errand->has_thread = false;
}

void errand_start(struct errand *errand, void (*run)(struct errand *errand))
{
    *errand = (struct errand){.run = run, .has_thread = true};
    pthread_mutex_init(&errand->lock, NULL);
    pthread_cond_init(&errand->changed, NULL);
    if (thread_start(&errand->thread, "dtf-errand", run_errand, errand, NULL) == DTF_OK)
        return;
    clear(errand);
    run(errand);
}

bool errand_wait(struct errand *errand, uint64_t deadline_ns)
{
    if (!errand->has_thread)
        return true;
    struct timespec deadline = clock_timespec(deadline_ns);
    pthread_mutex_lock(&errand->lock);
    while (!errand->has_run &&
           pthread_cond_clockwait(&errand->changed, &errand->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool has_run = errand->has_run;
    pthread_mutex_unlock(&errand->lock);
    if (has_run) {
        pthread_join(errand->thread, NULL);
        clear(errand);
    }
    return has_run;
}
