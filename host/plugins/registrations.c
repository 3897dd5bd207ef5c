#include "host/plugins/registrations.h"

#include "base/available.h"
#include "base/thread.h"

#include <stdlib.h>

struct registration {
    TAILQ_ENTRY(registration) link;
    dtf_buffer region;
};

static void dequeue(struct registrations *registrations, struct registration *registration)
{
    TAILQ_REMOVE(&registrations->queue, registration, link);
    registrations->queued--;
}

/* Pinning brings in every page, and an allocator's region may be far larger than what it will ever hold. */
static bool leaves_enough_memory(const dtf_buffer *region)
{
    uint64_t available = memory_available("");
    return available == 0 || region->size <= available / ROUTER_PINNED_SHARE;
}

/* Drops the lock meanwhile. */
static void register_first(struct registrations *registrations)
{
    struct registration *registration = TAILQ_FIRST(&registrations->queue);
    dequeue(registrations, registration);
    registrations->running = registration;
    pthread_mutex_unlock(&registrations->lock);
    if (leaves_enough_memory(&registration->region))
        transports_register_memory(registrations->transports, &registration->region, NULL, NULL);
    pthread_mutex_lock(&registrations->lock);
    registrations->running = NULL;
    pthread_cond_broadcast(&registrations->finished);
    free(registration);
}

static void *run(void *argument)
{
    struct registrations *registrations = argument;
    pthread_mutex_lock(&registrations->lock);
    while (!registrations->stopping) {
        if (registrations->queued > 0)
            register_first(registrations);
        else
            pthread_cond_wait(&registrations->work, &registrations->lock);
    }
    pthread_mutex_unlock(&registrations->lock);
    return NULL;
}

dtf_code registrations_start(struct registrations *registrations, struct transports *transports,
                             dtf_error *error)
{
    registrations->transports = transports;
    TAILQ_INIT(&registrations->queue);
    pthread_mutex_init(&registrations->lock, NULL);
    pthread_cond_init(&registrations->work, NULL);
    pthread_cond_init(&registrations->finished, NULL);
    return thread_start(&registrations->thread, "dtf-register", run, registrations, error);
}

void registrations_stop(struct registrations *registrations)
{
    pthread_mutex_lock(&registrations->lock);
    registrations->stopping = true;
    pthread_cond_signal(&registrations->work);
    pthread_mutex_unlock(&registrations->lock);
    pthread_join(registrations->thread, NULL);
}

void registrations_free(struct registrations *registrations)
{
    for (struct registration *left = TAILQ_FIRST(&registrations->queue), *next; left; left = next) {
        next = TAILQ_NEXT(left, link);
        free(left);
    }
    pthread_cond_destroy(&registrations->finished);
    pthread_cond_destroy(&registrations->work);
    pthread_mutex_destroy(&registrations->lock);
}

bool registrations_add(struct registrations *registrations, const dtf_buffer *region)
{
    struct registration *registration = calloc(1, sizeof *registration);
    if (!registration)
        return false;
    registration->region = *region;

    pthread_mutex_lock(&registrations->lock);
    bool accepted = !registrations->stopping && registrations->queued < ROUTER_MAX_QUEUED_REGIONS;
    if (accepted) {
        TAILQ_INSERT_TAIL(&registrations->queue, registration, link);
        registrations->queued++;
        pthread_cond_signal(&registrations->work);
    }
    pthread_mutex_unlock(&registrations->lock);
    if (!accepted)
        free(registration);
    return accepted;
}

void registrations_withdraw(struct registrations *registrations, const void *data)
{
    pthread_mutex_lock(&registrations->lock);
    struct registration *queued = TAILQ_FIRST(&registrations->queue);
    while (queued && queued->region.data != data)
        queued = TAILQ_NEXT(queued, link);
    if (queued)
        dequeue(registrations, queued);
    while (registrations->running && registrations->running->region.data == data)
        pthread_cond_wait(&registrations->finished, &registrations->lock);
    pthread_mutex_unlock(&registrations->lock);
    free(queued);
}
