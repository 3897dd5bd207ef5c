/* The cluster of two that a measurement runs in. The client doesn't listen, so only one port is needed. */
#ifndef DTF_PERF_CLUSTER_H
#define DTF_PERF_CLUSTER_H

#include "options.h"

#include <dtf/node.h>

#define SERVER_TASK "server:0"
#define CLIENT_TASK "client:0"

/* Creates this end's node, not yet started. DTF_INVALID_ARGUMENT means that the options are at fault. */
dtf_code cluster_create_node(const struct options *options, dtf_node **node, dtf_error *error);

/* The two ends. The server sends what one client asks for, and returns when the client has it all. */
dtf_code client_run(dtf_node *node, const struct options *options, dtf_error *error);
dtf_code server_run(dtf_node *node, const struct options *options, dtf_error *error);

#endif
