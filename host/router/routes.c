#include "host/router/routes.h"

#include "base/names.h"
#include "host/router/dial.h"
#include "host/router/fetches.h"
#include "host/router/sessions.h"
#include "host/router/stats.h"

#include <stdlib.h>

struct route {
    struct route_fetches fetches; /* Must be first, for router_fetch. */
    struct route_sessions sessions;
    struct dial dial;
    struct route_stats stats;
    const struct router_env *env;
    struct table_entry entry;
    TAILQ_ENTRY(route) link, idle_link;
    bool pinned, idle;
    char task[];
};

void routes_init(struct route_table *table)
{
    table_init(&table->by_task);
    TAILQ_INIT(&table->all);
    TAILQ_INIT(&table->idle);
}

static void leave_idle_list(struct route_table *table, struct route *route)
{
    if (!route->idle)
        return;
    TAILQ_REMOVE(&table->idle, route, idle_link);
    table->idle_count--;
    route->idle = false;
}

static void drop(struct route_table *table, struct route *route)
{
    leave_idle_list(table, route);
    TAILQ_REMOVE(&table->all, route, link);
    table_remove(&table->by_task, &route->entry);
    stats_retire(route);
    fetches_free(&route->fetches);
    free(route);
}

void routes_free(struct route_table *table)
{
    TABLE_DRAIN(struct route, route, &table->by_task, entry)
        drop(table, route);
    table_free(&table->by_task);
}

static struct route *add(const struct router_env *env, const char *task)
{
    struct route_table *table = env->routes;
    if (table->by_task.count == ROUTER_MAX_ROUTES && table->idle_count > 0)
        drop(table, TAILQ_FIRST(&table->idle));
    size_t length = strlen(task);
    if (length > ROUTER_MAX_TASK || table->by_task.count == ROUTER_MAX_ROUTES)
        return NULL;
    struct route *route = calloc(1, sizeof *route + length + 1);
    if (!route)
        return NULL;
    route->env = env;
    memcpy(route->task, task, length + 1);
    fetches_init(&route->fetches);
    dial_init(route);
    TAILQ_INSERT_TAIL(&table->all, route, link);
    route->entry.hash = hash_bytes(0, bytes_of(task));
    table_append(&table->by_task, &route->entry);
    return route;
}

struct route *route_next(const struct router_env *env, const struct route *previous)
{
    return previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&env->routes->all);
}

struct route *route_find(const struct router_env *env, const char *task)
{
    TABLE_FOR_EACH_MATCH(struct route, route, &env->routes->by_task, hash_bytes(0, bytes_of(task)), entry)
        if (strcmp(route->task, task) == 0)
            return route;
    return NULL;
}

struct route *route_get(const struct router_env *env, const char *task)
{
    struct route *route = route_find(env, task);
    if (!route)
        return add(env, task);
    leave_idle_list(env->routes, route);
    return route;
}

void route_pin(struct route *route)
{
    route->pinned = true;
}

void route_release(struct route *route)
{
    struct route_table *table = route->env->routes;
    if (route->pinned || route->idle || session_next(route, NULL))
        return;
    if (table->idle_count == ROUTER_MAX_IDLE_ROUTES)
        drop(table, TAILQ_FIRST(&table->idle));
    TAILQ_INSERT_TAIL(&table->idle, route, idle_link);
    table->idle_count++;
    route->idle = true;
}

struct route *router_route(struct router *router, const char *task)
{
    const struct router_env *env = router_lock(router);
    struct route *route = route_get(env, task);
    if (route)
        route_pin(route);
    pthread_mutex_unlock(env->lock);
    return route;
}

const char *route_task(const struct route *route)
{
    return route->task;
}

const struct router_env *route_env(const struct route *route)
{
    return route->env;
}

struct route_fetches *route_fetches(struct route *route)
{
    return &route->fetches;
}

struct route_sessions *route_sessions(struct route *route)
{
    return &route->sessions;
}

struct dial *route_dial(struct route *route)
{
    return &route->dial;
}

struct route_stats *route_stats(struct route *route)
{
    return &route->stats;
}
