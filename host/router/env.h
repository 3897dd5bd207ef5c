/* What every part of the router is given, and the rules for locking. The locks, in the order of taking them:
 *
 *   1. The stop lock (router.c) serialises router_stop.
 *   2. The router's lock (`lock` below) guards the state of every part. The functions in the parts' headers
 *      are called with it held, except the plugins' callbacks, which are named PART_on_EVENT and take it.
 *   3. A route's fetch lock (fetches.c) is the only one that a fetch on an established route takes.
 *
 * Plugin operations are called under 2 and 3, as the ABI allows; the host's callbacks never are. The locks of
 * host/plugins/ and host/log.c are taken without 2 or 3. */
#ifndef DTF_HOST_ROUTER_ENV_H
#define DTF_HOST_ROUTER_ENV_H

#include "base/scheduler.h"
#include "host/plugins/transports.h"
#include "host/router/handshake.h"

struct session;

/* Constant once the router is created. Each part's state is read only by the file that its comment names. */
struct router_env {
    struct router_host host;
    char task[ROUTER_MAX_TASK + 1];
    bool listening;
    uint64_t instance;
    uint32_t peer_timeout_ms;
    pthread_mutex_t *lock;
    struct scheduler *scheduler; /* The router's thread. */
    struct transports *transports;
    struct route_table *routes;     /* routes.c */
    struct session_count *sessions; /* sessions.c */
    size_t *waiting_fetches;        /* fetches.c; on all routes. */
    struct router_stats *stats;     /* stats.c */
    struct log_queue *log;          /* log_queue.c */
};

const struct router_env *router_env(const struct router *router);
/* Takes the router's lock. */
const struct router_env *router_lock(struct router *router);
bool router_is_stopping(const struct router_env *env);
/* An envelope from this node. Needs no lock. */
struct handshake router_envelope(const struct router_env *env, enum handshake_kind kind,
                                 const char *transport, dtf_bytes body);

#endif
