#include "host/router/lifelines.h"

#include "base/clock.h"
#include "base/macros.h"
#include "host/router/routes.h"
#include "host/router/sessions.h"

#include <stdlib.h>

#define REOPEN_NS NS_PER_S
/* Breaks that follow each other more closely are one outage, and no new sign of death. */
#define OUTAGE_GAP_NS (5 * NS_PER_S)

struct served_call {
    struct job job;
    router_answer_fn answer;
    void *context;
};

static void open_at(struct session *session, uint64_t at);

void lifeline_check(struct session *session)
{
    if (session_lifeline(session)->broken)
        session_lose_if_silent(session, "it has stopped or died");
}

static void note_break(struct session *session)
{
    struct lifeline *lifeline = session_lifeline(session);
    const dtf_plugin_ops *ops = session_spec(session)->ops;
    bool is_new = lifeline->broke_at == 0 || clock_now() > lifeline->broke_at + OUTAGE_GAP_NS;
    lifeline->broken = true;
    lifeline->broke_at = clock_now();
    if (is_new && session_peer(session) &&
        ops->struct_size >= offsetof(dtf_plugin_ops, check_peer) + sizeof ops->check_peer && ops->check_peer)
        ops->check_peer(session_peer(session));
}

static void call_ended(struct session *session, const dtf_error *error, dtf_bytes answer)
{
    (void)error, (void)answer;
    note_break(session);
    open_at(session, clock_now() + REOPEN_NS);
    lifeline_check(session);
}

static void make_call(struct job *job)
{
    const struct lifeline *lifeline = CONTAINER_OF(job, struct lifeline, job);
    const struct session_spec *spec = session_spec(lifeline->session);
    const struct router_env *env = spec->env;
    struct handshake envelope = router_envelope(env, HANDSHAKE_OFFER, "", (dtf_bytes){0});
    envelope.session = spec->serial;
    uint8_t data[ROUTER_MAX_HANDSHAKE];
    dtf_bytes request = {data, handshake_encode(&envelope, data)};
    env->host.open_lifeline(env->host.context, spec->task, request, lifeline->exchange);
}

static void call_due(struct timer *timer)
{
    struct lifeline *lifeline = CONTAINER_OF(timer, struct lifeline, timer);
    lifeline->broken = false;
    lifeline->exchange = session_begin_exchange(lifeline->session, call_ended);
    if (lifeline->exchange)
        scheduler_post(session_spec(lifeline->session)->env->scheduler, &lifeline->job, make_call);
}

/* Without memory for the timer, the session has no lifeline. */
static void open_at(struct session *session, uint64_t at)
{
    struct lifeline *lifeline = session_lifeline(session);
    lifeline->session = session;
    if (!scheduler_arm(session_spec(session)->env->scheduler, &lifeline->timer, at, call_due))
        lifeline->broken = false;
}

void lifeline_begin(struct session *session)
{
    if (!session_spec(session)->accepted && session_spec(session)->env->host.open_lifeline)
        open_at(session, clock_now());
}

static void answer_call(struct job *job)
{
    struct served_call *call = CONTAINER_OF(job, struct served_call, job);
    call->answer(call->context, (dtf_bytes){0});
    free(call);
}

void lifeline_end(struct session *session)
{
    struct lifeline *lifeline = session_lifeline(session);
    scheduler_disarm(session_spec(session)->env->scheduler, &lifeline->timer);
    if (lifeline->served)
        scheduler_post(session_spec(session)->env->scheduler, &lifeline->served->job, answer_call);
    lifeline->served = NULL;
}

void router_accept_lifeline(struct router *router, dtf_bytes request, router_answer_fn answered,
                            void *context)
{
    struct handshake envelope;
    struct served_call *call =
        handshake_decode(request, &envelope, NULL) == DTF_OK ? malloc(sizeof *call) : NULL;
    const struct router_env *env = router_lock(router);
    struct session *session = call ? sessions_find_accepted(env, envelope.instance, envelope.session) : NULL;
    if (session) {
        lifeline_end(session);
        *call = (struct served_call){.answer = answered, .context = context};
        *session_lifeline(session) = (struct lifeline){.served = call};
    }
    pthread_mutex_unlock(env->lock);
    if (!session) {
        free(call);
        answered(context, (dtf_bytes){0});
    }
}

static struct session *find_serving(const struct router_env *env, const void *context)
{
    for (struct route *route = NULL; (route = route_next(env, route));)
        for (struct session *session = NULL; (session = session_next(route, session));)
            if (session_lifeline(session)->served && session_lifeline(session)->served->context == context)
                return session;
    return NULL;
}

void router_lifeline_broke(struct router *router, void *context)
{
    const struct router_env *env = router_lock(router);
    struct session *session = find_serving(env, context);
    if (session) {
        lifeline_end(session);
        note_break(session);
        lifeline_check(session);
    }
    pthread_mutex_unlock(env->lock);
}
