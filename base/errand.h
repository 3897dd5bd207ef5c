/* Runs a call that is usually quick, but may block, on its own thread. */
#ifndef DTF_BASE_ERRAND_H
#define DTF_BASE_ERRAND_H

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

/* Embedded in its owner. All zeros counts as finished. */
struct errand {
    void (*run)(struct errand *errand);
    pthread_t thread;
    sem_t finished;
    bool has_thread;
};

/* The previous call must have finished. If no thread can be started, it runs on the caller's. */
void errand_start(struct errand *errand, void (*run)(struct errand *errand));
/* Waits until `deadline_ns` at most. True once the call has finished; only then may it be freed. */
bool errand_wait(struct errand *errand, uint64_t deadline_ns);

#endif
