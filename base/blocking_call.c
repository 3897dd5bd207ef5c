#include "base/blocking_call.h"

#include "base/clock.h"
#include "base/thread.h"

static void *run_call(void *argument)
{
    struct blocking_call *call = argument;
    call->run(call);
    sem_post(&call->finished);
    return NULL;
}

void blocking_call_start(struct blocking_call *call, void (*run)(struct blocking_call *call))
{
    call->run = run;
    sem_init(&call->finished, 0, 0);
    call->has_thread = thread_start(&call->thread, "dtf-blocking", run_call, call, NULL) == DTF_OK;
    if (!call->has_thread)
        run(call);
}

bool blocking_call_wait(struct blocking_call *call, uint64_t deadline_ns)
{
    struct timespec deadline = clock_timespec(deadline_ns);
    if (call->has_thread && sem_clockwait(&call->finished, CLOCK_MONOTONIC, &deadline) == 0) {
        pthread_join(call->thread, NULL);
        call->has_thread = false;
    }
    return !call->has_thread;
}
