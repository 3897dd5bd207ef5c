/* The table of routes. A route that the host holds is pinned, and is never dropped. One that a peer's call
 * created lasts while it has sessions, and then stays on the idle list for its statistics. */
#ifndef DTF_HOST_ROUTER_ROUTES_H
#define DTF_HOST_ROUTER_ROUTES_H

#include "base/table.h"
#include "host/router/env.h"

struct route_table {
    struct table by_task;
    TAILQ_HEAD(, route) all, idle; /* Oldest first. */
    size_t idle_count;
};

void routes_init(struct route_table *table);
void routes_free(struct route_table *table);

/* Iterates from NULL to NULL. */
struct route *route_next(const struct router_env *env, const struct route *previous);

/* NULL if there is none. */
struct route *route_find(const struct router_env *env, const char *task);
/* Finds or adds a route, or returns NULL. Unless it is then pinned or given a session, call route_release. */
struct route *route_get(const struct router_env *env, const char *task);
void route_pin(struct route *route);
/* Moves the route to the idle list, unless it is pinned or has sessions. */
void route_release(struct route *route);

/* These need no lock. */
const struct router_env *route_env(const struct route *route);
struct route_fetches *route_fetches(struct route *route);
struct route_sessions *route_sessions(struct route *route);
struct dial *route_dial(struct route *route);
struct route_stats *route_stats(struct route *route);

#endif
