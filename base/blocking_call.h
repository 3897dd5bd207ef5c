/* Runs a call that is usually quick, but may block, on its own thread. */
#ifndef DTF_BASE_BLOCKING_CALL_H
#define DTF_BASE_BLOCKING_CALL_H

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

/* Embedded in its owner. All zeros counts as finished. */
struct blocking_call {
    void (*run)(struct blocking_call *call);
    pthread_t thread;
    sem_t finished;
    bool has_thread;
};

/* The previous call must have finished. If no thread can be started, it runs on the caller's. */
void blocking_call_start(struct blocking_call *call, void (*run)(struct blocking_call *call));
/* Waits until `deadline_ns` at most. True once the call has finished; only then may it be freed. */
bool blocking_call_wait(struct blocking_call *call, uint64_t deadline_ns);

#endif
