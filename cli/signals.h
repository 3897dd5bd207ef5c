/* The signals that ask a command to stop, as a descriptor, so that it stops at a point of its choosing. */
#ifndef DTF_CLI_SIGNALS_H
#define DTF_CLI_SIGNALS_H

#include <dtf/error.h>

/* Call before any thread starts. `fd` becomes readable on SIGINT, SIGTERM or SIGHUP. */
dtf_code signals_open(int *fd, dtf_error *error);

/* Waits for a signal for at most `timeout_ms`, or without end for -1. DTF_CANCELLED if one has come. */
dtf_code signals_wait(int fd, int timeout_ms, dtf_error *error);

#endif
