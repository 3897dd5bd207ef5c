/* dtf's own bandwidth and round trip, from the caller to the listener. */
#ifndef DTF_CLI_CHECK_SPEED_H
#define DTF_CLI_CHECK_SPEED_H

#include "trial.h"

/* How long each run lasts, of dtf and of perftest. */
#define RUN_SECONDS 0.5

struct workload {
    size_t size;
    bool is_latency;
};

/* Both ends call this together. Gives the tensors in a second: with many in flight, or for latency, one at a
 * time at the median round trip. Gives 0 on failure. */
double speed_measure(struct subject *subject, const struct workload *workload, dtf_error *error);

#endif
