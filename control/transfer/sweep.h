/* Fails those of the pending sends, receives and requests that have something in common. Every function needs
 * the lock. */
#ifndef DTF_CONTROL_TRANSFER_SWEEP_H
#define DTF_CONTROL_TRANSFER_SWEEP_H

#include "control/transfer/state.h"

struct request;

/* In the message of an error that only follows from another. It is text so that it survives every wire. */
#define DERIVED_MARK "[_Derived_]"

/* Why a number of operations fail together. Each holds the cause until it has completed. */
struct cause {
    size_t holders;
    dtf_code code;
    const char *message;
};

/* With one holder. Never NULL: without memory, it is a cause that says so. */
struct cause *cause_create(const dtf_error *error);
struct cause *cause_hold(struct cause *cause);

/* NULL is harmless. */
void cause_release(struct cause *cause);

/* Returns the code. */
dtf_code cause_explain(const struct cause *cause, dtf_error *error);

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
