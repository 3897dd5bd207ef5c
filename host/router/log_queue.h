/* Log lines wait here for the router's thread, because the host's callback may not run under a lock. */
#ifndef DTF_HOST_ROUTER_LOG_QUEUE_H
#define DTF_HOST_ROUTER_LOG_QUEUE_H

#include "host/router/env.h"

struct log_queue {
    size_t queued, dropped;
};

void router_log(const struct router_env *env, dtf_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
