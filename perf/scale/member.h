/* One of dtf-scale's processes. */
#ifndef DTF_PERF_SCALE_MEMBER_H
#define DTF_PERF_SCALE_MEMBER_H

#include <dtf/dtf.h>

/* What a process holds. */
struct footprint {
    long memory_kib; /* Resident, without the pages of files. */
    long threads;
    long descriptors;
};

struct findings {
    struct footprint alone, connected;
    double connect_ms; /* Until all had connected and passed the barrier. */
    double all_reduce_ms;
    double sessions_ms; /* For worker:0's first fetch from each of the others, one after another. */
};

/* Plays worker:`index` of the config's `size` tasks, and checks every value that it gets. */
dtf_code member_run(dtf_config *config, unsigned index, unsigned size, struct findings *findings,
                    dtf_error *error);

#endif
