/* Clusters of "worker:0" to "worker:N-1" whose nodes all know each other, in this process or in children.
 * They use the transport of pair_use_transport. */
#ifndef DTF_TESTS_CONTROL_TEAM_H
#define DTF_TESTS_CONTROL_TEAM_H

#include "tests/control/fixture.h"

#include <sys/types.h>

#define TEAM_MAX_SIZE 64

/* The address of worker:`index`. No other test program uses it. */
const char *team_address(unsigned index);

/* The config of worker:`index` in a cluster of `size`. `extra` is more keys, such as "\"retries\": 2", or
 * NULL. */
dtf_config *team_config(unsigned size, unsigned index, const char *extra);

/* That node, started. */
dtf_node *team_node(unsigned size, unsigned index, const char *extra);

/* Runs `run` for each index below `size`, all at once on threads of their own, and fails the test with the
 * first error. cmocka's assertions don't work on those threads. */
typedef dtf_code (*team_fn)(unsigned index, void *context, dtf_error *error);
void team_run(unsigned size, team_fn run, void *context);

/* What a child process does. Its status is 0 if this returns DTF_OK. */
struct role {
    const char *name;
    dtf_code (*play)(unsigned index, dtf_error *error);
};

/* Call it first in main. Chooses the transport, and in a child plays its role and exits. */
void team_main(int argc, char **argv, const struct role *roles, size_t role_count);

/* Runs this program again, in a role. The child dies with its parent, or in team_teardown. */
struct child {
    pid_t pid;
    int ready;
};
struct child team_spawn(const char *role, unsigned index);

/* A child calls the first, any number of times, and the second blocks until it has. */
void team_report_ready(void);
void team_await_ready(const struct child *child);

/* Signals any child of this process. With SIGSTOP it returns only once the child has stopped. */
void team_signal(pid_t pid, int signal);

/* Sends the signal, unless it is 0, and waits for the child. Gives its exit status, or 128 and the signal. */
int team_reap(struct child *child, int signal);

/* A cmocka teardown. Kills the children that a failed test has left, which would keep their ports. */
int team_teardown(void **state);
#define team_test(test) cmocka_unit_test_teardown(test, team_teardown)

#endif
