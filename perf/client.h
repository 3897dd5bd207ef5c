/* The receiving end, which decides what is measured and reports it. */
#ifndef DTF_PERF_CLIENT_H
#define DTF_PERF_CLIENT_H

#include "options.h"

#include <dtf/node.h>

dtf_code client_run(dtf_node *node, const struct options *options, dtf_error *error);

#endif
