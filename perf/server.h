/* The sending end. */
#ifndef DTF_PERF_SERVER_H
#define DTF_PERF_SERVER_H

#include "options.h"

#include <dtf/node.h>

/* Sends what one client asks for, and returns when it has it all. */
dtf_code server_run(dtf_node *node, const struct options *options, dtf_error *error);

#endif
