/* A node's own state, for the files of this folder. */
#ifndef DTF_CONTROL_NODE_STATE_H
#define DTF_CONTROL_NODE_STATE_H

#include "control/part.h"
#include "control/peers/identity.h"
#include "control/rpc/silence.h"

#include <pthread.h>

struct dtf_node {
    struct parts parts; /* First, for parts_of. */
    struct identity self;
    struct silence_policy silence;
    size_t part_count; /* Those whose `init` has run. */

    pthread_mutex_t lifecycle; /* Held all through a start or a stop. */
    pthread_cond_t joined;     /* Under that lock: the stop is over, or a joiner has left. */
    unsigned joiners;
    atomic_bool stopped; /* From the beginning of the stop. */
    struct server *_Atomic server;
    char address[ADDRESS_SIZE];

    /* One thread at a time updates the cluster. It may wait for ever, and the others may not. */
    pthread_mutex_t update_lock;
    pthread_cond_t updated;
    bool updating;
};

extern const struct part stats_part;

#endif
