/* dtf beside perftest at its best. Both ends call these together. */
#ifndef DTF_CLI_CHECK_COMPARISON_H
#define DTF_CLI_CHECK_COMPARISON_H

#include "perftest.h"

#define WORKLOADS 4

struct comparison {
    struct comparison_row {
        struct workload workload;
        double dtf, perftest; /* As speed_measure gives them; 0 if not measured. */
        char baseline[32];    /* The fastest of perftest's modes. */
    } rows[WORKLOADS];
    json_t *notes; /* Why perftest's runs were skipped or failed. The caller releases it. */
};

dtf_code comparison_run_dtf(struct comparison *comparison, struct subject *subject, dtf_error *error);

/* Each run has as many messages as dtf moved in its own. */
void comparison_run_perftest(struct comparison *comparison, const struct perftest_setup *setup);

#endif
