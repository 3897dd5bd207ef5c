#include "base/thread.h"

#include "base/error.h"

#include <signal.h>
#include <string.h>

dtf_code thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                      dtf_error *error)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "start the thread %s: %s", name, strerror(failure));
    pthread_setname_np(*thread, name);
    return DTF_OK;
}
