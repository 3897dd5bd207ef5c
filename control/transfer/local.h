/* A receive from the node itself: a request to its own rendezvous, and a copy. */
#ifndef DTF_CONTROL_TRANSFER_LOCAL_H
#define DTF_CONTROL_TRANSFER_LOCAL_H

#include "control/transfer/receive.h"

/* Without the lock. If this returns DTF_OK, the receive completes later. */
dtf_code local_fetch(struct receive *receive, dtf_error *error);

#endif
