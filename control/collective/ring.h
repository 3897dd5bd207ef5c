/* Carries out a plan with sends and RecvBufs. It runs under its owner's lock, which the caller holds. */
#ifndef DTF_CONTROL_COLLECTIVE_RING_H
#define DTF_CONTROL_COLLECTIVE_RING_H

#include "control/collective/plan.h"

#include <pthread.h>

#define RING_NAME_PREFIX "dtf.collective/"
#define RING_NAME_NUMBERS 3 /* The tag, the instance and the message, in 16 hex digits each. */
#define RING_RECEIVES_AHEAD 2

struct ring_transfer {
    struct ring *ring;
    dtf_operation operation; /* 0 unless it is under way. */
    bool is_receive;
};

struct round {
    uint64_t number;
    uint32_t posted, absorbed, sent;
    struct ring_transfer receives[RING_RECEIVES_AHEAD], sends[PLAN_DEPTH];
};

struct ring {
    /* The owner sets these once. */
    dtf_node *node;
    pthread_mutex_t *lock;
    const char *predecessor, *successor;
    int64_t step;
    char *memory; /* Of ring_memory_size, and registered. */
    /* A transfer has ended. Runs on a thread of the node's with the lock held, and releases it. */
    void (*changed)(struct ring *ring);

    /* The owner reads these. */
    unsigned receiving, sending; /* Under way. */
    bool heard;                  /* Something has arrived, so the predecessor agrees. */
    dtf_error failure;           /* Of the first receive that failed, or transfer that couldn't start. */

    struct plan plan;
    struct round rounds[PLAN_ROUNDS_AT_ONCE];
    struct ring_transfer seal_in, seal_out;
    bool seal_sent, halted, successor_gone;
    char name[sizeof RING_NAME_PREFIX + RING_NAME_NUMBERS * 16];
};

size_t ring_memory_size(uint32_t size);

/* `plan` has the caller's part but for the scratch. Only ranks with the same tag and instance meet. */
void ring_start(struct ring *ring, const struct plan *plan, const struct signature *signature, uint64_t tag,
                uint64_t instance);

/* True if the result is whole, and no transfer is under way. */
bool ring_is_done(const struct ring *ring);

/* Cancels the transfers, and starts no more. */
void ring_halt(struct ring *ring);

/* Stops waiting for the successor to take what was sent. Having more to send is then a failure. */
void ring_lose_successor(struct ring *ring);

#endif
