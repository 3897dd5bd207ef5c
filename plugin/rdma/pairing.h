/* Which of one end's rails goes with which of the other's. It is a guess, which the HELLO exchange tests. */
#ifndef DTF_RDMA_PAIRING_H
#define DTF_RDMA_PAIRING_H

#include "plugin/rdma/endpoint.h"

/* Sets `in_use` and `partner` of the answer's active rails. Returns the number of pairs. */
unsigned pairing_match(const struct endpoint *offer, struct endpoint *answer);

#endif
