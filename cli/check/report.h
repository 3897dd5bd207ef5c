/* What a check has found, and its text. */
#ifndef DTF_CLI_CHECK_REPORT_H
#define DTF_CLI_CHECK_REPORT_H

#include "comparison.h"

/* A part that was not reached is NULL or zero. */
struct report {
    dtf_error failure; /* The first. */
    json_t *hosts;     /* By side, from host_describe. */
    json_t *sessions;  /* By side: the statistics' entry for the other end. */
    json_t *checks;    /* From conformance_run. */
    struct comparison comparison;
};

/* Finds out early whether report_write could write there, and creates nothing. */
dtf_code report_check_path(const char *path, dtf_error *error);

/* To standard output, which it first points at `path` unless that is NULL. */
dtf_code report_write(const struct report *report, const char *path, dtf_error *error);

void report_free(struct report *report);

#endif
