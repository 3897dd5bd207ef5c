/* Saying why two ends have no connection. */
#ifndef DTF_RDMA_EXPLAIN_H
#define DTF_RDMA_EXPLAIN_H

#include "plugin/rdma/pairing.h"

/* Causes of an attempt. `dtf doctor` tells them apart by these words. */
#define CAUSE_LOST "packets are lost"
#define CAUSE_NO_ROUTE "no route"

/* For ports of which none is usable. */
dtf_code explain_unusable(struct port_list ours, dtf_error *error);
/* For ends that have no pairing. */
dtf_code explain_mismatch(struct port_list ours, struct port_list theirs, dtf_error *error);
/* At the offering end, for attempts that have all failed. */
dtf_code explain_attempts(struct port_list ours, const struct attempts *attempts, dtf_error *error);

#endif
