/* Telling a dead peer from one that is paused or cut off. To a plugin all three are only silent.
 *
 * So the dialling end keeps one call open for each session, on which nothing moves. When a process ends, its
 * kernel closes the connection, and the other end sees the call break. A connection can break for other
 * reasons too, so the peer counts as dead only if the plugin finds it silent as well. Until then the call is
 * made again.
 */
#include "base/clock.h"
#include "base/macros.h"
#include "host/router/router_private.h"

#include <stdlib.h>

#define REOPEN_NS NS_PER_S

/* A call that this end serves. */
struct lifeline {
    LIST_ENTRY(lifeline) link;
    struct session *session; /* While it is held. */
    router_answer_fn answer;
    void *context;
};

static void judge(struct session *session)
{
    if (session->lifeline_is_broken && session->silent_ms > 0 && session->state == SESSION_UP)
        session_lose(session, "it has stopped or died");
}

void session_on_silent(void *context, uint64_t silent_ms)
{
    struct session *session = context;
    struct route *route = session->route;
    pthread_mutex_lock(&route->router->lock);
    session->silent_ms = silent_ms;
    judge(session);
    route_review_silence(route, silent_ms == 0);
    pthread_mutex_unlock(&route->router->lock);
}

/* Without memory for the timer, the session goes without a lifeline. */
static void open_at(struct session *session, uint64_t at)
{
    struct router *router = session->route->router;
    if (deadlines_set(&router->lifelines_due, &session->lifeline_due, at))
        pthread_cond_signal(&router->work);
    else
        session->lifeline_is_broken = false;
}

void lifeline_begin(struct session *session)
{
    if (!session->accepted && session->route->router->host.open_lifeline)
        open_at(session, clock_now());
}

void lifeline_call_ended(struct session *session)
{
    session->lifeline_is_broken = true;
    open_at(session, clock_now() + REOPEN_NS);
    judge(session);
}

void lifeline_end(struct session *session)
{
    struct router *router = session->route->router;
    deadlines_remove(&router->lifelines_due, &session->lifeline_due);
    struct lifeline *lifeline = session->lifeline;
    if (!lifeline)
        return;
    session->lifeline = NULL;
    LIST_REMOVE(lifeline, link);
    LIST_INSERT_HEAD(&router->ended_lifelines, lifeline, link);
    pthread_cond_signal(&router->work);
}

static void make_call(struct session *session)
{
    struct router *router = session->route->router;
    struct router_exchange *exchange = malloc(sizeof *exchange);
    session->lifeline_is_broken = false;
    if (!exchange)
        return;
    *exchange = (struct router_exchange){session, .is_lifeline = true};
    session->exchanges++;
    struct handshake envelope = router_envelope(router, HANDSHAKE_OFFER, "", (dtf_bytes){0});
    envelope.session = session->serial;
    uint8_t data[ROUTER_MAX_HANDSHAKE];
    dtf_bytes request = {data, handshake_encode(&envelope, data)};
    pthread_mutex_unlock(&router->lock);
    router->host.open_lifeline(router->host.context, session->route->task, request, exchange);
    pthread_mutex_lock(&router->lock);
}

bool lifelines_run_one(struct router *router, uint64_t now)
{
    struct deadline *due = deadlines_pop_due(&router->lifelines_due, now);
    if (due) {
        make_call(CONTAINER_OF(due, struct session, lifeline_due));
        return true;
    }
    struct lifeline *ended = LIST_FIRST(&router->ended_lifelines);
    if (!ended)
        return false;
    LIST_REMOVE(ended, link);
    pthread_mutex_unlock(&router->lock);
    ended->answer(ended->context, (dtf_bytes){0});
    free(ended);
    pthread_mutex_lock(&router->lock);
    return true;
}

/* By the caller's instance, since it may have an alias here. A route's newest session comes first. */
static struct session *find_session(const struct router *router, const struct handshake *request)
{
    const struct route *route;
    struct session *session;
    TAILQ_FOREACH(route, &router->routes, link)
        TAILQ_FOREACH(session, &route->sessions, link)
            if (session->accepted && session->peer && session->peer_instance == request->instance &&
                session->peer_serial == request->session)
                return session;
    return NULL;
}

void router_accept_lifeline(struct router *router, dtf_bytes request, router_answer_fn answered,
                            void *context)
{
    struct handshake envelope;
    struct lifeline *lifeline =
        handshake_decode(request, &envelope, NULL) == DTF_OK ? malloc(sizeof *lifeline) : NULL;
    pthread_mutex_lock(&router->lock);
    struct session *session = lifeline ? find_session(router, &envelope) : NULL;
    if (session) {
        lifeline_end(session);
        *lifeline = (struct lifeline){.session = session, .answer = answered, .context = context};
        LIST_INSERT_HEAD(&router->held_lifelines, lifeline, link);
        session->lifeline = lifeline;
        session->lifeline_is_broken = false;
    }
    pthread_mutex_unlock(&router->lock);
    if (!session) {
        free(lifeline);
        answered(context, (dtf_bytes){0});
    }
}

void router_lifeline_broke(struct router *router, void *context)
{
    pthread_mutex_lock(&router->lock);
    struct lifeline *lifeline;
    LIST_FOREACH(lifeline, &router->held_lifelines, link)
        if (lifeline->context == context)
            break;
    if (lifeline) {
        struct session *session = lifeline->session;
        lifeline_end(session);
        session->lifeline_is_broken = true;
        judge(session);
    }
    pthread_mutex_unlock(&router->lock);
}
