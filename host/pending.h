/* A host's receives that have not completed, for its statistics. */
#ifndef DTF_HOST_PENDING_H
#define DTF_HOST_PENDING_H

#include "host/router/router.h"

#define PENDING_MAX_LISTED 16
#define PENDING_MAX_NAME 1023

struct pending_receive {
    char name[PENDING_MAX_NAME + 1];
    char peer[ROUTER_MAX_TASK + 1];
    int64_t step;
    uint64_t since_ns; /* On CLOCK_MONOTONIC. */
};

struct pending {
    uint64_t total;
    size_t count;
    struct pending_receive oldest[PENDING_MAX_LISTED]; /* Oldest first. */
};

/* Copies the strings, and truncates a long name. */
void pending_describe(struct pending_receive *receive, dtf_bytes name, int64_t step, const char *peer,
                      uint64_t since_ns);

#endif
