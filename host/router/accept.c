/* Answering a peer's offer. */
#include "base/clock.h"
#include "base/error.h"
#include "host/router/dial.h"
#include "host/router/log_queue.h"
#include "host/router/routes.h"
#include "host/router/sessions.h"
#include "host/router/stats.h"

#include <stdio.h>
#include <string.h>

/* An offer that arrives this soon after our own session came up was sent before the peer knew of that one. A
 * later offer means that the peer has lost it. */
#define CROSSING_WINDOW_NS NS_PER_S

static void send_envelope(const struct handshake *envelope, router_answer_fn answer, void *context)
{
    uint8_t data[ROUTER_MAX_HANDSHAKE];
    size_t size = handshake_encode(envelope, data);
    answer(context, (dtf_bytes){data, size});
}

static void send_failure(const struct router_env *env, enum handshake_kind kind, const dtf_error *why,
                         router_answer_fn answer, void *context)
{
    dtf_bytes message = {why->message, strnlen(why->message, sizeof why->message)};
    struct handshake envelope = router_envelope(env, kind, "", message);
    envelope.code = why->code;
    send_envelope(&envelope, answer, context);
}

/* Of two nodes that dial each other at once, the one with the lower instance id keeps its session. */
static bool crosses_our_offer(struct route *route, const struct handshake *offer)
{
    const struct router_env *env = route_env(route);
    if (!env->listening || !(offer->flags & HANDSHAKE_LISTENING) || (offer->flags & HANDSHAKE_INSIST) ||
        env->instance >= offer->instance)
        return false;
    return dial_attempt(route) || sessions_just_dialled(route, offer->instance, CROSSING_WINDOW_NS);
}

/* Returns HANDSHAKE_ANSWER if the plugin has taken the offer, else what to answer, with `why`. */
static enum handshake_kind hand_to_plugin(struct route *route, const struct handshake *offer,
                                          router_answer_fn answer, void *context, dtf_error *why)
{
    const struct router_env *env = route_env(route);
    struct transport *transport = transports_find(env->transports, offer->transport);
    if (!transport) {
        error_format(why, DTF_UNIMPLEMENTED, "%s has no \"%s\" plugin; add it to that node's transports",
                     env->task, offer->transport);
        return HANDSHAKE_REFUSAL;
    }
    if (transport->unusable.code != DTF_OK) {
        stats_warn_if_unusable(env);
        error_format(why, DTF_FAILED_PRECONDITION, "%s can't use %s: %s", env->task, offer->transport,
                     transport->unusable.message);
        return HANDSHAKE_REFUSAL;
    }
    if (crosses_our_offer(route, offer)) {
        error_format(why, DTF_ABORTED, "%s is opening a session of its own", env->task);
        return HANDSHAKE_CROSSED;
    }

    struct session_spec spec = {route,
                                transport,
                                .accepted = true,
                                .peer_listening = offer->flags & HANDSHAKE_LISTENING,
                                .peer_probing = offer->flags & HANDSHAKE_PROBE,
                                .peer_serial = offer->session,
                                .answer = answer,
                                .answer_context = context};
    struct session *session;
    if (session_create(spec, &session, why) != DTF_OK)
        return HANDSHAKE_REFUSAL;
    session_set_peer_instance(session, offer->instance);
    why->code =
        transport->library.ops->accept(transport->plugin, route_task(route), session, offer->body, why);
    if (why->code == DTF_OK)
        return HANDSHAKE_ANSWER;
    session_finish(session);
    return HANDSHAKE_PLUGIN_ERROR;
}

static enum handshake_kind take_offer(const struct router_env *env, const struct handshake *offer,
                                      router_answer_fn answer, void *context, dtf_error *why)
{
    if (router_is_stopping(env)) {
        error_format(why, DTF_UNAVAILABLE, "%s is stopping", env->task);
        return HANDSHAKE_REFUSAL;
    }
    struct route *route = route_get(env, offer->task);
    if (!route) {
        error_format(why, DTF_RESOURCE_EXHAUSTED, "%s is out of memory, or has reached its limit of %d peers",
                     env->task, ROUTER_MAX_ROUTES);
        return HANDSHAKE_REFUSAL;
    }
    enum handshake_kind kind = hand_to_plugin(route, offer, answer, context, why);
    router_log(env, DTF_LOG_DEBUG, "%s %s the offer of %s from %s%s%s", env->task,
               kind == HANDSHAKE_ANSWER ? "takes" : "declines", offer->transport, route_task(route),
               kind == HANDSHAKE_ANSWER ? "" : ": ", kind == HANDSHAKE_ANSWER ? "" : why->message);
    if (kind == HANDSHAKE_REFUSAL || kind == HANDSHAKE_PLUGIN_ERROR)
        stats_note_grpc(route, why->message);
    route_release(route);
    return kind;
}

void router_accept(struct router *router, dtf_bytes offer, struct router_caller caller,
                   router_answer_fn answered, void *context)
{
    const struct router_env *env = router_env(router);
    struct handshake envelope;
    dtf_error why = {0};
    enum handshake_kind kind = HANDSHAKE_REFUSAL;
    dtf_code code = handshake_decode(offer, &envelope, &why);
    if (code == DTF_OK && envelope.kind != HANDSHAKE_OFFER)
        code = error_set(&why, DTF_FAILED_PRECONDITION, "got a handshake that is not an offer");
    if (code == DTF_OK) {
        if (!caller.is_at_address)
            envelope.flags &= ~(unsigned)HANDSHAKE_LISTENING;
        /* A name with a slash, such as the doctor's, can't be mistaken for a task's, so it is kept. */
        if (caller.alias && !strchr(envelope.task, '/'))
            snprintf(envelope.task, sizeof envelope.task, "%s", caller.alias);
        pthread_mutex_lock(env->lock);
        kind = take_offer(env, &envelope, answered, context, &why);
        pthread_mutex_unlock(env->lock);
    }
    if (kind != HANDSHAKE_ANSWER)
        send_failure(env, kind, &why, answered, context);
}

/* A caller that is out of one transport's range may offer no other, so this names what is known of the rest.
 */
static void note_refusal(struct route *route, const dtf_error *refusal)
{
    const struct transports *transports = route_env(route)->transports;
    dtf_error why = *refusal;
    if (refusal->code == DTF_OUT_OF_RANGE && transports->count > 1) {
        error_format(&why, why.code, "%s, and no other transport connected; its log says why", why.message);
        for (size_t i = 0; i < transports->count; i++)
            if (transports->items[i].unusable.code != DTF_OK)
                transport_add_cause(&transports->items[i], &transports->items[i].unusable, &why);
    }
    stats_note_grpc(route, why.message);
}

void accept_on_answer(void *context, const dtf_error *error, dtf_bytes answer, dtf_peer *peer)
{
    struct session *session = context;
    const struct session_spec *spec = session_spec(session);
    const struct router_env *env = spec->env;
    enum handshake_kind failure_kind = HANDSHAKE_PLUGIN_ERROR;
    dtf_error failure;
    if (!error && answer.size > DTF_PLUGIN_MAX_HANDSHAKE) {
        error_format(&failure, DTF_INTERNAL, "the answer of %s's plugin is too long", env->task);
        error = &failure;
    }

    /* Under the lock also because `accept` may not have returned yet. */
    pthread_mutex_lock(env->lock);
    session_set_peer(session, peer);
    if (router_is_stopping(env)) {
        error_format(&failure, DTF_UNAVAILABLE, "%s is stopping", env->task);
        error = &failure;
        failure_kind = HANDSHAKE_REFUSAL;
    } else if (error && error->code != DTF_ABORTED && !sessions_any_up(spec->route)) {
        /* An offer to resume a session says nothing about the transport. */
        note_refusal(spec->route, error);
    }
    if (error)
        session_close(session, error);
    dial_advance(spec->route);
    pthread_mutex_unlock(env->lock);

    /* The session still counts, so router_stop waits for the host's callback. */
    if (error) {
        send_failure(env, failure_kind, error, spec->answer, spec->answer_context);
    } else {
        struct handshake envelope = router_envelope(env, HANDSHAKE_ANSWER, spec->ops->name, answer);
        send_envelope(&envelope, spec->answer, spec->answer_context);
    }
    if (!peer) {
        pthread_mutex_lock(env->lock);
        session_finish(session);
        pthread_mutex_unlock(env->lock);
    }
}
