#include "signals.h"

#include "message.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

dtf_code signals_open(int *fd, dtf_error *error)
{
    sigset_t stopping;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    /* A blocked signal is queued even if it is ignored, which would defeat nohup. */
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&stopping, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stopping, NULL);
    *fd = signalfd(-1, &stopping, SFD_CLOEXEC);
    return *fd >= 0 ? DTF_OK : FAIL(error, DTF_INTERNAL, "watch for signals: %m");
}

dtf_code signals_wait(int fd, int timeout_ms, dtf_error *error)
{
    struct pollfd signals = {.fd = fd, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&signals, 1, timeout_ms)) <= 0)
        return DTF_OK;
    return FAIL(error, DTF_CANCELLED, "interrupted by a signal");
}
