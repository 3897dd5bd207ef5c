#include "base/workers.h"

#include "base/thread.h"

#include <stdlib.h>

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t work;
    STAILQ_HEAD(, job) jobs;
    size_t unfinished; /* Jobs that wait or run. */
    bool stopping;
    const char *name;
    size_t most;
    size_t count;
    pthread_t items[];
};

static void *run_jobs(void *argument)
{
    struct workers *threads = argument;
    pthread_mutex_lock(&threads->lock);
    for (;;) {
        struct job *job = STAILQ_FIRST(&threads->jobs);
        if (job) {
            STAILQ_REMOVE_HEAD(&threads->jobs, link);
            pthread_mutex_unlock(&threads->lock);
            job->run(job);
            pthread_mutex_lock(&threads->lock);
            threads->unfinished--;
        } else if (threads->stopping) {
            break;
        } else {
            pthread_cond_wait(&threads->work, &threads->lock);
        }
    }
    pthread_mutex_unlock(&threads->lock);
    return NULL;
}

/* With the lock held. */
static dtf_code add_thread(struct workers *threads, dtf_error *error)
{
    dtf_code code = thread_start(&threads->items[threads->count], threads->name, run_jobs, threads, error);
    threads->count += code == DTF_OK;
    return code;
}

struct workers *workers_create(const char *name, unsigned most)
{
    struct workers *threads = calloc(1, sizeof *threads + most * sizeof(pthread_t));
    if (!threads)
        return NULL;
    threads->name = name;
    threads->most = most;
    pthread_mutex_init(&threads->lock, NULL);
    pthread_cond_init(&threads->work, NULL);
    STAILQ_INIT(&threads->jobs);
    return threads;
}

dtf_code workers_prepare(struct workers *threads, dtf_error *error)
{
    pthread_mutex_lock(&threads->lock);
    dtf_code code = threads->count > 0 ? DTF_OK : add_thread(threads, error);
    pthread_mutex_unlock(&threads->lock);
    return code;
}

void workers_post(struct workers *threads, struct job *job, void (*run)(struct job *job))
{
    job->run = run;
    pthread_mutex_lock(&threads->lock);
    STAILQ_INSERT_TAIL(&threads->jobs, job, link);
    if (++threads->unfinished > threads->count && threads->count < threads->most)
        add_thread(threads, NULL);
    pthread_cond_signal(&threads->work);
    pthread_mutex_unlock(&threads->lock);
}

bool workers_withdraw(struct workers *threads, struct job *job)
{
    pthread_mutex_lock(&threads->lock);
    struct job *waiting;
    STAILQ_FOREACH(waiting, &threads->jobs, link)
        if (waiting == job)
            break;
    if (waiting) {
        STAILQ_REMOVE(&threads->jobs, job, job, link);
        threads->unfinished--;
    }
    pthread_mutex_unlock(&threads->lock);
    return waiting != NULL;
}

void workers_stop(struct workers *threads)
{
    pthread_mutex_lock(&threads->lock);
    threads->stopping = true;
    pthread_cond_broadcast(&threads->work);
    while (threads->count > 0) {
        pthread_t thread = threads->items[--threads->count];
        pthread_mutex_unlock(&threads->lock);
        pthread_join(thread, NULL);
        pthread_mutex_lock(&threads->lock);
    }
    pthread_mutex_unlock(&threads->lock);
}

void workers_destroy(struct workers *threads)
{
    if (!threads)
        return;
    workers_stop(threads);
    pthread_cond_destroy(&threads->work);
    pthread_mutex_destroy(&threads->lock);
    free(threads);
}
