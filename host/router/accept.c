/* Answering a peer's offer. */
#include "base/clock.h"
#include "base/error.h"
#include "host/router/router_private.h"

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

static void send_failure(const struct router *router, enum handshake_kind kind, const dtf_error *why,
                         router_answer_fn answer, void *context)
{
    dtf_bytes message = {why->message, strnlen(why->message, sizeof why->message)};
    struct handshake envelope = router_envelope(router, kind, "", message);
    envelope.code = why->code;
    send_envelope(&envelope, answer, context);
}

/* Of two nodes that dial each other at once, the one with the lower instance id keeps its session. */
static bool crosses_our_offer(const struct route *route, const struct handshake *offer)
{
    const struct router *router = route->router;
    if (!router->listening || !(offer->flags & HANDSHAKE_LISTENING) || (offer->flags & HANDSHAKE_INSIST) ||
        router->instance >= offer->instance)
        return false;
    const struct session *ours = route->current;
    return route->dial.attempt || (ours && !ours->accepted && ours->peer_instance == offer->instance &&
                                   clock_now() - ours->up_since < CROSSING_WINDOW_NS);
}

/* Returns HANDSHAKE_ANSWER if the plugin has taken the offer, else what to answer, with `why`. */
static enum handshake_kind hand_to_plugin(struct route *route, const struct handshake *offer,
                                          router_answer_fn answer, void *context, dtf_error *why)
{
    struct router *router = route->router;
    struct transport *transport = transports_find(&router->transports, offer->transport);
    if (!transport) {
        error_format(why, DTF_UNIMPLEMENTED, "%s has no \"%s\" plugin; add it to that node's transports",
                     router->task, offer->transport);
        return HANDSHAKE_REFUSAL;
    }
    if (transport->unusable.code != DTF_OK) {
        dial_warn_if_unusable(router);
        error_format(why, DTF_FAILED_PRECONDITION, "%s can't use %s: %s", router->task, offer->transport,
                     transport->unusable.message);
        return HANDSHAKE_REFUSAL;
    }
    if (crosses_our_offer(route, offer)) {
        error_format(why, DTF_ABORTED, "%s is opening a session of its own", router->task);
        return HANDSHAKE_CROSSED;
    }

    struct session *session;
    if (session_create(route, transport, true, &session, why) != DTF_OK)
        return HANDSHAKE_REFUSAL;
    session->peer_instance = offer->instance;
    session->peer_listening = offer->flags & HANDSHAKE_LISTENING;
    session->peer_probing = offer->flags & HANDSHAKE_PROBE;
    session->peer_serial = offer->session;
    session->answer = answer;
    session->answer_context = context;
    why->code = session_ops(session)->accept(transport->plugin, route->task, session, offer->body, why);
    if (why->code == DTF_OK)
        return HANDSHAKE_ANSWER;
    session_finish(session);
    return HANDSHAKE_PLUGIN_ERROR;
}

static enum handshake_kind take_offer(struct router *router, const struct handshake *offer,
                                      router_answer_fn answer, void *context, dtf_error *why)
{
    if (router->stopping) {
        error_format(why, DTF_UNAVAILABLE, "%s is stopping", router->task);
        return HANDSHAKE_REFUSAL;
    }
    struct route *route = route_get(router, offer->task);
    if (!route) {
        error_format(why, DTF_RESOURCE_EXHAUSTED, "%s is out of memory, or has its limit of %d peers",
                     router->task, ROUTER_MAX_ROUTES);
        return HANDSHAKE_REFUSAL;
    }
    enum handshake_kind kind = hand_to_plugin(route, offer, answer, context, why);
    router_log(router, DTF_LOG_DEBUG, "%s %s the offer of %s from %s%s%s", router->task,
               kind == HANDSHAKE_ANSWER ? "takes" : "declines", offer->transport, route->task,
               kind == HANDSHAKE_ANSWER ? "" : ": ", kind == HANDSHAKE_ANSWER ? "" : why->message);
    if (kind == HANDSHAKE_REFUSAL || kind == HANDSHAKE_PLUGIN_ERROR)
        route_note_grpc(route, why->message);
    route_settle(route);
    return kind;
}

void router_accept(struct router *router, dtf_bytes offer, struct router_caller caller,
                   router_answer_fn answered, void *context)
{
    struct handshake envelope;
    dtf_error why = {0};
    enum handshake_kind kind = HANDSHAKE_REFUSAL;
    dtf_code code = handshake_decode(offer, &envelope, &why);
    if (code == DTF_OK && envelope.kind != HANDSHAKE_OFFER)
        code = error_set(&why, DTF_FAILED_PRECONDITION, "got a handshake that is no offer");
    if (code == DTF_OK) {
        if (!caller.is_at_address)
            envelope.flags &= ~(unsigned)HANDSHAKE_LISTENING;
        /* A name with a slash, such as the doctor's, is no task's as it is. */
        if (caller.alias && !strchr(envelope.task, '/'))
            snprintf(envelope.task, sizeof envelope.task, "%s", caller.alias);
        pthread_mutex_lock(&router->lock);
        kind = take_offer(router, &envelope, answered, context, &why);
        pthread_mutex_unlock(&router->lock);
    }
    if (kind != HANDSHAKE_ANSWER)
        send_failure(router, kind, &why, answered, context);
}

void accept_on_answer(void *context, const dtf_error *error, dtf_bytes answer, dtf_peer *peer)
{
    struct session *session = context;
    struct route *route = session->route;
    struct router *router = route->router;
    enum handshake_kind failure_kind = HANDSHAKE_PLUGIN_ERROR;
    dtf_error failure;
    if (!error && answer.size > DTF_PLUGIN_MAX_HANDSHAKE) {
        error_format(&failure, DTF_INTERNAL, "the answer of %s's plugin is too long", router->task);
        error = &failure;
    }

    /* Under the lock also because `accept` may not have returned yet. */
    pthread_mutex_lock(&router->lock);
    session->peer = peer;
    if (router->stopping) {
        error_format(&failure, DTF_UNAVAILABLE, "%s is stopping", router->task);
        error = &failure;
        failure_kind = HANDSHAKE_REFUSAL;
    } else if (error && error->code != DTF_ABORTED && !route_is_up(route)) {
        /* An offer to carry on a session says nothing about the transport. */
        route_note_grpc(route, error->message);
    }
    if (error)
        session_close(session, error);
    if (!peer)
        session->state = SESSION_CLOSING;
    dial_advance(route);
    pthread_mutex_unlock(&router->lock);

    /* The session still counts, so router_stop waits for the host's callback. */
    if (error) {
        send_failure(router, failure_kind, error, session->answer, session->answer_context);
    } else {
        struct handshake envelope =
            router_envelope(router, HANDSHAKE_ANSWER, session_ops(session)->name, answer);
        send_envelope(&envelope, session->answer, session->answer_context);
    }
    if (!peer) {
        pthread_mutex_lock(&router->lock);
        session_finish(session);
        pthread_mutex_unlock(&router->lock);
    }
}
