/* The tasks that take part in a session. A task's rank is its place among them. */
#ifndef DTF_CONTROL_COORDINATION_ROSTER_H
#define DTF_CONTROL_COORDINATION_ROSTER_H

#include "control/config/config.h"

#define ROSTER_LIST_SIZE 400

/* All zeros is an empty roster. */
struct roster {
    char *text; /* As ConnectRequest has it. Equal rosters have equal texts. */
    char **names;
    uint32_t count;
};

/* Of the tasks of `jobs`, or of all if there are none. */
dtf_code roster_from_cluster(const dtf_config *cluster, char *const *jobs, size_t job_count,
                             struct roster *roster, dtf_error *error);

/* Trusts nothing. */
dtf_code roster_parse(const char *text, struct roster *roster, dtf_error *error);

void roster_free(struct roster *roster);

/* For a rank that a caller gave. */
dtf_code roster_check_rank(const struct roster *roster, uint32_t rank, dtf_error *error);

/* roster->count if it takes no part. */
uint32_t roster_rank(const struct roster *roster, const char *task);

/* Writes "a:0, a:2 and 7 more" for the ranks that `chosen` picks, and gives their number. */
uint32_t roster_list(const struct roster *roster, bool (*chosen)(const void *context, uint32_t rank),
                     const void *context, char list[ROSTER_LIST_SIZE]);

#endif
