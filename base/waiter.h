/* Lets a caller block until a callback has run. */
#ifndef DTF_BASE_WAITER_H
#define DTF_BASE_WAITER_H

#include "base/error.h"

#include <pthread.h>
#include <stdbool.h>

struct waiter {
    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool done;
    dtf_code code;
    dtf_error *error; /* The caller's; may be NULL. */
    void *result;
};

static inline struct waiter waiter_for(dtf_error *error)
{
    return (struct waiter){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false, DTF_OK, error, NULL};
}

static inline void waiter_wake(struct waiter *waiter, const dtf_error *error, void *result)
{
    pthread_mutex_lock(&waiter->lock);
    waiter->code = error ? error_copy(waiter->error, error) : DTF_OK;
    waiter->result = result;
    waiter->done = true;
    pthread_cond_signal(&waiter->woken);
    pthread_mutex_unlock(&waiter->lock);
}

/* A dtf_done_fn, with the waiter as its context. */
static inline void waiter_done(void *waiter, const dtf_error *error)
{
    waiter_wake(waiter, error, NULL);
}

/* `started` is what starting the operation returned. Returns that, if it failed, or else how it ended. */
static inline dtf_code waiter_finish(struct waiter *waiter, dtf_code started)
{
    pthread_mutex_lock(&waiter->lock);
    while (started == DTF_OK && !waiter->done)
        pthread_cond_wait(&waiter->woken, &waiter->lock);
    pthread_mutex_unlock(&waiter->lock);
    pthread_cond_destroy(&waiter->woken);
    pthread_mutex_destroy(&waiter->lock);
    return started == DTF_OK ? waiter->code : started;
}

#endif
