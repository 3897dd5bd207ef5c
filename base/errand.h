/* A call that is nearly always quick but may block, made on a thread of its own. */
#ifndef DTF_BASE_ERRAND_H
#define DTF_BASE_ERRAND_H

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

/* Embedded in its owner. All zeros is one that is done. */
struct errand {
    void (*run)(struct errand *errand);
    pthread_t thread;
    sem_t finished;
    bool has_thread;
};

/* For one that is done. Where no thread can be had, it runs on the caller's. */
void errand_start(struct errand *errand, void (*run)(struct errand *errand));
/* Whether it is done, at the latest at `deadline_ns`. Until it is, it must not be freed. */
bool errand_wait(struct errand *errand, uint64_t deadline_ns);

#endif
