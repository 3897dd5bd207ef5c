/* A session's life, whichever end opened it. */
#include "base/clock.h"
#include "base/error.h"
#include "base/sized.h"
#include "host/router/probe.h"
#include "host/router/router_private.h"

#include <stdio.h>
#include <stdlib.h>

dtf_code session_create(struct route *route, struct transport *transport, bool accepted,
                        struct session **created, dtf_error *error)
{
    struct router *router = route->router;
    if (router->session_count == ROUTER_MAX_SESSIONS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "open a session with %s: %s has its limit of %d sessions", route->task, router->task,
                         ROUTER_MAX_SESSIONS);
    struct session *session = malloc(sizeof *session);
    if (!session)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "open a session with %s: %s is out of memory",
                         route->task, router->task);
    *session = (struct session){.route = route,
                                .transport = transport,
                                .serial = ++router->last_serial,
                                .accepted = accepted,
                                .state = SESSION_OPENING,
                                .peer_listening = !accepted};
    TAILQ_INSERT_HEAD(&route->sessions, session, link);
    router->session_count++;
    *created = session;
    return DTF_OK;
}

/* Another session that is up with the same run of the same task. */
static struct session *find_spare(const struct route *route)
{
    struct session *session;
    TAILQ_FOREACH(session, &route->sessions, link)
        if (session->state == SESSION_UP && session->peer_listening &&
            session->peer_instance == route->peer_instance)
            return session;
    return NULL;
}

/* A peer that leaves in good order is no news. */
static void log_end(const struct session *session, bool was_up, const dtf_error *why)
{
    const struct route *route = session->route;
    struct router *router = route->router;
    if (session->counters.losses > 0)
        router_log(router, DTF_LOG_INFO, "%s: %s", router->task, why->message);
    else
        router_log(router, DTF_LOG_DEBUG, "%s %s its %s session with %s: %s", router->task,
                   was_up ? "ends" : "gives up on", session_ops(session)->name, route->task, why->message);
}

void session_close(struct session *session, const dtf_error *why)
{
    if (!session->peer)
        return;
    struct route *route = session->route;
    bool was_up = session->state == SESSION_UP;
    session->state = SESSION_CLOSING;
    if (route->dial.attempt == session)
        route->dial.attempt = NULL;
    lifeline_end(session);
    route_review_silence(route, false);
    if (route->current == session)
        route_use(route, route->router->stopping ? NULL : find_spare(route));

    session->counters.struct_size = sizeof session->counters;
    session_ops(session)->peer_counters(session->peer, &session->counters);
    rails_add_session(&route->totals.rails, session_ops(session), session->peer, false);
    log_end(session, was_up, why);
    session_ops(session)->close_peer(session->peer, why);
    session->peer = NULL;
}

void session_lose(struct session *session, const char *cause)
{
    struct route *route = session->route;
    dtf_error why;
    error_format(&why, DTF_UNAVAILABLE, "lost %s over %s (%s): %s", route->task, session_ops(session)->name,
                 route->path, cause);
    route->totals.plugins.losses++;
    router_log(route->router, DTF_LOG_INFO, "%s: %s", route->router->task, why.message);
    session_close(session, &why);
    dial_advance(route);
}

void session_finish(struct session *session)
{
    session->state = SESSION_CLOSED;
    if (session->exchanges > 0)
        return;
    struct route *route = session->route;
    struct router *router = route->router;
    TAILQ_REMOVE(&route->sessions, session, link);
    free(session);
    route_settle(route);
    if (--router->session_count == 0)
        pthread_cond_broadcast(&router->drained);
}

/* Two nodes may each open a session to the other, and one line tells of both. */
static bool has_twin(const struct session *session)
{
    const struct session *other;
    TAILQ_FOREACH(other, &session->route->sessions, link)
        if (other->state == SESSION_UP && other->peer_instance == session->peer_instance)
            return true;
    return false;
}

/* Before the session counts as up. */
static void log_up(const struct session *session, const char *path)
{
    const struct route *route = session->route;
    bool second = session->state == SESSION_OPENING && has_twin(session);
    const char *verb = second          ? "has another session with"
                       : route->was_up ? "reconnected to"
                                       : "connected to";
    router_log(route->router, second ? DTF_LOG_DEBUG : DTF_LOG_INFO, "%s %s %s over %s: %s",
               route->router->task, verb, route->task, session_ops(session)->name, path);
}

void session_on_up(void *context, const char *path)
{
    struct session *session = context;
    struct route *route = session->route;
    pthread_mutex_lock(&route->router->lock);
    if (session->state == SESSION_OPENING)
        session->up_since = clock_now();
    if (session->peer) {
        route->transport = session_ops(session)->name;
        snprintf(route->path, sizeof route->path, "%s", path ? path : "");
        log_up(session, route->path);
        if (session->state == SESSION_OPENING) {
            route->totals.plugins.reconnects += route->was_up && !has_twin(session);
            lifeline_begin(session);
        }
        session->state = SESSION_UP;
        route->was_up = true;
        route->fell_back = false;
        free(route->fallback_reason);
        route->fallback_reason = NULL;
        if (route->dial.attempt == session)
            route->dial.attempt = NULL;
        /* The session with the task's earlier run is left for its plugin to find dead. */
        if (session->peer_listening && (!route->current || session->peer_instance != route->peer_instance))
            route_use(route, session);
    }
    pthread_mutex_unlock(&route->router->lock);
}

void session_on_down(void *context, const dtf_error *error)
{
    struct session *session = context;
    struct route *route = session->route;
    pthread_mutex_lock(&route->router->lock);
    if (route->dial.attempt == session)
        dial_attempt_down(session, error);
    else
        session_close(session, error);
    dial_advance(route);
    pthread_mutex_unlock(&route->router->lock);
}

void session_on_closed(void *context, const dtf_peer_counters *totals)
{
    struct session *session = context;
    struct router *router = session->route->router;
    dtf_peer_counters counters;
    sized_read(&counters, sizeof counters, totals);
    pthread_mutex_lock(&router->lock);
    counters_add(&session->route->totals.plugins, &counters);
    session_finish(session);
    pthread_mutex_unlock(&router->lock);
}

void *session_on_request(void *context, dtf_request *request, dtf_bytes key)
{
    struct session *session = context;
    if (probe_is_asked_for(key)) {
        probe_reply(session_ops(session), request);
        return NULL;
    }
    const struct router_host *host = &session->route->router->host;
    return host->on_request(host->context, session->route,
                            (struct router_request){request, session_ops(session), session->route->task},
                            key);
}
