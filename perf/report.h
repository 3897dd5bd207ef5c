/* The figures of a measurement, as a row of a table or a line of JSON. */
#ifndef DTF_PERF_REPORT_H
#define DTF_PERF_REPORT_H

#include "options.h"

#include <jansson.h>
#include <stdint.h>

struct measurement {
    uint64_t size;
    double bytes; /* Of the timed loop. */
    uint64_t depth;
    uint64_t elapsed_ns;
    uint64_t *fetch_ns;   /* For lat: one for each iteration. */
    json_t *stats_before; /* The client's statistics on either side of the timed loop. */
    json_t *stats_after;
};

/* Writes to standard output, with the table's heading before the first size. Sorts `fetch_ns`. */
dtf_code report_print(const struct options *options, struct measurement *measurement, dtf_error *error);

#endif
