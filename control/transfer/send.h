/* The operation behind dtf_send_async: an offer with a callback and a timeout. These need the lock. */
#ifndef DTF_CONTROL_TRANSFER_SEND_H
#define DTF_CONTROL_TRANSFER_SEND_H

#include "control/transfer/sweep.h"

#define MAX_PENDING_SENDS (1 << 18)

/* One that a receiver is taking fails only if it comes back. */
void sends_fail(struct transfer *transfer, const struct sweep *sweep);

/* Cancels them all, on a node that has stopped. */
void sends_stop(struct transfer *transfer);

/* The name of one whose data overlaps the region, or NULL. */
const dtf_bytes *sends_find_user(const struct transfer *transfer, const dtf_buffer *region);

#endif
