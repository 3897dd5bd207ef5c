/* The operation behind dtf_send_async: an offer with a callback and a timeout. */
#ifndef DTF_CONTROL_TRANSFER_SEND_H
#define DTF_CONTROL_TRANSFER_SEND_H

#include "control/node.h"

void sends_init(dtf_node *node);
void send_cancel(dtf_node *node, uint64_t id);

/* Cancels them all, on a node that has stopped. */
void sends_stop(dtf_node *node);

#endif
