/* Fails those of the pending sends, receives and requests that have something in common. Every function needs
 * the lock. */
#ifndef DTF_CONTROL_TRANSFER_SWEEP_H
#define DTF_CONTROL_TRANSFER_SWEEP_H

#include "control/transfer/cause.h"
#include "control/transfer/state.h"

struct request;

struct sweep {
    /* `task` is the other end. */
    bool (*covers)(const struct sweep *sweep, int64_t step, dtf_bytes task);
    const void *context;
    struct cause *cause;
};

/* Returns the requests that no longer wait, for sweep_finish. */
struct request *sweep_start(struct transfer *transfer, const struct sweep *sweep);

/* Unlocks to refuse the requests, locks again, and releases the cause. */
void sweep_finish(struct transfer *transfer, const struct sweep *sweep, struct request *refused);

#endif
