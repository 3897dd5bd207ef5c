/* A peer that is silent, whether its sessions, a handshake or the host's calls show it. It is reported once.
 */
#include "base/silence.h"
#include "base/macros.h"
#include "host/router/router_private.h"

uint64_t route_silent_ms(const struct route *route)
{
    uint64_t longest = MAX(route->grpc_silent_ms, (uint64_t)route->dial.silences * ROUTER_HANDSHAKE_MS);
    const struct session *session;
    TAILQ_FOREACH(session, &route->sessions, link)
        if (session->state == SESSION_UP)
            longest = MAX(longest, session->silent_ms);
    return longest >= SILENCE_REPORT_MS ? longest : 0;
}

void route_review_silence(struct route *route, bool heard)
{
    struct router *router = route->router;
    bool silent = route_silent_ms(route) > 0;
    if (silent && !route->reported_silent)
        router_log(router, DTF_LOG_WARNING,
                   "%s has heard nothing from %s for %d s, and goes on waiting; it may be paused, or the "
                   "link may be down",
                   router->task, route->task, SILENCE_REPORT_MS / 1000);
    else if (!silent && route->reported_silent && heard)
        router_log(router, DTF_LOG_INFO, "%s hears from %s again", router->task, route->task);
    route->reported_silent = silent;
}

void router_note_silence(struct router *router, const char *task, uint64_t silent_ms, bool heard)
{
    pthread_mutex_lock(&router->lock);
    struct route *route = route_get(router, task);
    if (route) {
        route->grpc_silent_ms = silent_ms;
        route_review_silence(route, heard);
        route_settle(route);
    }
    pthread_mutex_unlock(&router->lock);
}

void router_give_up_if_silent(struct router *router, const char *task)
{
    pthread_mutex_lock(&router->lock);
    struct route *route = route_find(router, task);
    struct session *session = route ? TAILQ_FIRST(&route->sessions) : NULL;
    for (; session; session = TAILQ_NEXT(session, link))
        if (session->state == SESSION_UP && session->silent_ms > 0)
            session_lose(session, "it is silent, and a send to it has timed out or been cancelled");
    pthread_mutex_unlock(&router->lock);
}
