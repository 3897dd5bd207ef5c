/* Running perftest between the two ends. The caller's is the client, which sends. */
#ifndef DTF_CLI_CHECK_PERFTEST_H
#define DTF_CLI_CHECK_PERFTEST_H

#include "channel.h"
#include "speed.h"

#define PERFTEST_QUEUE_PAIRS 2 /* For bandwidth; as many as dtf has by default. */

struct perftest {
    const char *program;
    bool events;
};

struct perftest_setup {
    struct channel *channel;
    const char *path; /* This end's, from its statistics. */
    bool ipv6;        /* Whether the caller reaches the listener by IPv6. */
};

/* Both ends call this together, and each builds its own command: only `count` and a port number come from the
 * other. Gives what speed_measure does. DTF_NOT_FOUND means that an end lacks the program. No process
 * outlives the call, or this one's death. */
double perftest_measure(const struct perftest_setup *setup, const struct perftest *perftest,
                        const struct workload *workload, double count, dtf_error *error);

#endif
