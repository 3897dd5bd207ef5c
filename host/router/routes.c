/* The table of routes. One that the host holds is kept for good; one that a peer brought lasts while it has
 * sessions, and then for a while for its statistics. */
#include "host/router/router_private.h"

#include <stdlib.h>
#include <string.h>

static size_t bucket_of(const char *task)
{
    uint32_t hash = 2166136261u; /* FNV-1a */
    for (; *task; task++)
        hash = (hash ^ (unsigned char)*task) * 16777619u;
    return hash % ROUTE_BUCKETS;
}

static void route_free(struct route *route)
{
    pthread_mutex_destroy(&route->lock);
    rails_free(&route->totals.rails);
    free(route->fallback_reason);
    free(route->last_error);
    free(route);
}

static void leave_idle_list(struct route *route)
{
    if (!route->idle)
        return;
    TAILQ_REMOVE(&route->router->idle_routes, route, idle_link);
    route->router->idle_count--;
    route->idle = false;
}

static void drop_oldest_idle(struct router *router)
{
    struct route *route = TAILQ_FIRST(&router->idle_routes);
    if (!route)
        return;
    leave_idle_list(route);
    TAILQ_REMOVE(&router->routes, route, link);
    LIST_REMOVE(route, bucket_link);
    router->route_count--;
    router->departed_count++;
    route_totals_add(&router->departed, &route->totals);
    route_free(route);
}

static struct route *route_add(struct router *router, const char *task)
{
    if (router->route_count == ROUTER_MAX_ROUTES)
        drop_oldest_idle(router);
    size_t length = strlen(task);
    if (length > ROUTER_MAX_TASK || router->route_count == ROUTER_MAX_ROUTES)
        return NULL;
    struct route *route = calloc(1, sizeof *route + length + 1);
    if (!route)
        return NULL;
    route->router = router;
    memcpy(route->task, task, length + 1);
    pthread_mutex_init(&route->lock, NULL);
    atomic_init(&route->uses_grpc, router->transports.count == 0);
    TAILQ_INIT(&route->sessions);
    TAILQ_INIT(&route->waiting);
    TAILQ_INSERT_TAIL(&router->routes, route, link);
    size_t bucket = bucket_of(task);
    LIST_INSERT_HEAD(&router->buckets[bucket], route, bucket_link);
    router->route_count++;
    return route;
}

struct route *route_find(struct router *router, const char *task)
{
    struct route *route;
    LIST_FOREACH(route, &router->buckets[bucket_of(task)], bucket_link)
        if (strcmp(route->task, task) == 0)
            break;
    return route;
}

struct route *route_get(struct router *router, const char *task)
{
    struct route *route = route_find(router, task);
    if (!route)
        return route_add(router, task);
    leave_idle_list(route);
    return route;
}

void route_settle(struct route *route)
{
    struct router *router = route->router;
    if (route->pinned || route->idle || !TAILQ_EMPTY(&route->sessions))
        return;
    if (router->idle_count == ROUTER_MAX_IDLE_ROUTES)
        drop_oldest_idle(router);
    TAILQ_INSERT_TAIL(&router->idle_routes, route, idle_link);
    router->idle_count++;
    route->idle = true;
}

void route_use(struct route *route, struct session *session)
{
    if (session) {
        route->peer_instance = session->peer_instance;
        atomic_store(&route->uses_grpc, false);
        dial_succeeded(route);
    }
    pthread_mutex_lock(&route->lock);
    route->current = session;
    if (session)
        fetches_submit_waiting(route);
    pthread_mutex_unlock(&route->lock);
}

bool route_is_up(const struct route *route)
{
    const struct session *session;
    TAILQ_FOREACH(session, &route->sessions, link)
        if (session->state == SESSION_UP)
            return true;
    return false;
}

void route_note_grpc(struct route *route, const char *reason)
{
    if (reason) {
        free(route->fallback_reason);
        route->fallback_reason = strdup(reason);
    }
    if (route_is_up(route))
        return;
    route->transport = GRPC_TRANSPORT;
    route->path[0] = '\0';
}

void routes_free(struct router *router)
{
    for (struct route *route = TAILQ_FIRST(&router->routes), *next; route; route = next) {
        next = TAILQ_NEXT(route, link);
        route_free(route);
    }
    rails_free(&router->departed.rails);
}

struct route *router_route(struct router *router, const char *task)
{
    pthread_mutex_lock(&router->lock);
    struct route *route = route_get(router, task);
    if (route)
        route->pinned = true;
    pthread_mutex_unlock(&router->lock);
    return route;
}

void router_disconnect(struct router *router, const char *task, uint64_t successor, const dtf_error *why)
{
    pthread_mutex_lock(&router->lock);
    struct route *route = route_find(router, task);
    if (route) {
        atomic_store(&route->uses_grpc, router->transports.count == 0);
        dial_fail(route, why);

        struct session *session;
        TAILQ_FOREACH(session, &route->sessions, link)
            if (successor == 0 || session->peer_instance != successor)
                session_close(session, why);
    }
    pthread_mutex_unlock(&router->lock);
}

void router_close_rivals(struct router *router, const char *task, uint64_t instance, const dtf_error *why)
{
    pthread_mutex_lock(&router->lock);
    struct route *route = route_find(router, task);
    if (route) {
        struct session *session;
        TAILQ_FOREACH(session, &route->sessions, link)
            if (session != route->dial.attempt && session->peer_instance != instance)
                session_close(session, why);
        dial_advance(route);
    }
    pthread_mutex_unlock(&router->lock);
}

const char *route_task(const struct route *route)
{
    return route->task;
}

bool route_uses_grpc(const struct route *route)
{
    return atomic_load_explicit(&route->uses_grpc, memory_order_relaxed);
}
