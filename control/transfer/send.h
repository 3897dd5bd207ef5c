/* The operation behind dtf_send_async: an offer with a callback and a timeout. */
#ifndef DTF_CONTROL_TRANSFER_SEND_H
#define DTF_CONTROL_TRANSFER_SEND_H

#include "control/transfer/sweep.h"

#define MAX_PENDING_SENDS (1 << 18)

void sends_init(dtf_node *node);
void send_cancel(dtf_node *node, uint64_t id);

/* With the lock held. One that a receiver is taking fails only if it comes back. */
void sends_fail(dtf_node *node, const struct sweep *sweep);

/* Cancels them all, on a node that has stopped. */
void sends_stop(dtf_node *node);

#endif
