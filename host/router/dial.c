/* Opening a session: trying each transport in turn, waiting for a peer that isn't up, falling back,
 * and probing for a way off gRPC again. */
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "host/router/router_private.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_RETRY_MS 4
/* A peer may keep saying that its own offer is on the way, if it can't reach us. Then ours insists. */
#define MAX_CROSSINGS 6

static void restart_search(struct dial *dial)
{
    dial->next_transport = 0;
    dial->causes.code = DTF_OK;
    dial->may_pass = false;
}

static void reset(struct route *route)
{
    struct dial *dial = &route->dial;
    restart_search(dial);
    deadlines_remove(&route->router->retries, &dial->retry);
    dial->retries = 0;
    dial->crossings = 0;
    dial->silences = 0;
    route_review_silence(route, false);
    dial->unreachable = false;
    dial->probing = false;
    if (!route_uses_grpc(route))
        dial->probe_delay_ms = 0;
}

/* Without the memory for its timer, the route stays on gRPC. */
static void probe_later(struct route *route)
{
    struct router *router = route->router;
    struct dial *dial = &route->dial;
    dial->probe_delay_ms = MIN(MAX(2 * dial->probe_delay_ms, ROUTER_FIRST_PROBE_MS), ROUTER_MAX_PROBE_MS);
    if (deadlines_set(&router->retries, &dial->retry, clock_now() + dial->probe_delay_ms * NS_PER_MS))
        pthread_cond_signal(&router->work);
}

/* For a search that has learnt nothing about the transports. */
static void abandon_search(struct route *route)
{
    reset(route);
    if (route->dial.probe_delay_ms != 0)
        probe_later(route);
}

void dial_succeeded(struct route *route)
{
    /* Once an attempt has been answered, the peer may be relying on it. */
    struct session *attempt = route->dial.attempt;
    if (attempt && !attempt->answered)
        session_close(attempt, &(dtf_error){DTF_ABORTED, "the peer has opened a session of its own"});
    reset(route);
}

void dial_fail(struct route *route, const dtf_error *cause)
{
    error_format(&route->failure, cause->code, "connect to %s: %s", route->task, cause->message);
    fetches_end_waiting(route, FETCH_ROUTE_FAILED);
    abandon_search(route);
}

static void retry_later(struct route *route)
{
    struct router *router = route->router;
    struct dial *dial = &route->dial;
    if (TAILQ_EMPTY(&route->waiting)) {
        abandon_search(route);
        return;
    }
    uint64_t delay_ms = (uint64_t)FIRST_RETRY_MS << dial->retries;
    if (delay_ms < ROUTER_MAX_RETRY_MS)
        dial->retries++;
    if (deadlines_set(&router->retries, &dial->retry,
                      clock_now() + MIN(delay_ms, ROUTER_MAX_RETRY_MS) * NS_PER_MS))
        pthread_cond_signal(&router->work);
    else
        dial_fail(route, &(dtf_error){DTF_RESOURCE_EXHAUSTED, "out of memory"});
}

static void peer_unreachable(struct route *route, const dtf_error *cause)
{
    error_format(&route->failure, DTF_UNAVAILABLE, "connect to %s: %s", route->task, cause->message);
    route->dial.unreachable = true;
    restart_search(&route->dial);
    fetches_fail_impatient(route);
    retry_later(route);
}

/* Calls are counted, not timed, so a stall of this process costs the peer one of them at most. */
static void peer_silent(struct route *route, const dtf_error *cause)
{
    struct dial *dial = &route->dial;
    uint64_t silent_ms = (uint64_t)++dial->silences * ROUTER_HANDSHAKE_MS;
    if (dial->probing || (dial->silences > 1 && silent_ms >= route->router->peer_timeout_ms)) {
        peer_unreachable(route, cause);
        return;
    }
    route_review_silence(route, false);
    retry_later(route);
}

void dial_warn_if_unusable(struct router *router)
{
    const struct transports *transports = &router->transports;
    if (transports->count == 0 || transports->usable_count > 0 || router->warned_unusable)
        return;
    router->warned_unusable = true;
    dtf_error line = {0};
    for (size_t i = 0; i < transports->count; i++)
        transport_add_cause(&transports->items[i], &transports->items[i].unusable, &line);
    router_log(router, DTF_LOG_WARNING, "no transport works on this node, so all payloads go over gRPC: %s",
               line.message);
}

static void no_transport_works(struct route *route, const dtf_error *causes)
{
    struct router *router = route->router;
    if (!router->transports.fallback) {
        dtf_error text;
        error_format(&text, DTF_FAILED_PRECONDITION, "no transport works, and fallback to gRPC is off: %s",
                     causes->message);
        dial_fail(route, &text);
        return;
    }
    if (router->transports.usable_count == 0) {
        dial_warn_if_unusable(router);
    } else if (!route->warned) {
        route->warned = true;
        router_log(router, DTF_LOG_WARNING, "payloads from %s go over gRPC: %s", route->task,
                   causes->message);
    }
    route_count_fallback(route);
    route_note_grpc(route, causes->message);
    atomic_store(&route->uses_grpc, true);
    fetches_end_waiting(route, FETCH_USE_GRPC);
    bool may_pass = route->dial.may_pass;
    reset(route);
    if (may_pass)
        probe_later(route);
}

void router_warn_of_grpc_caller(struct router *router, const char *task)
{
    static const char guess[] = "it speaks plain gRPC or has no usable device; give it the same protocol";
    pthread_mutex_lock(&router->lock);
    struct route *route = router->transports.usable_count > 0 ? route_get(router, task) : NULL;
    if (route && !route->warned && !route_is_up(route)) {
        route->warned = true;
        route_note_grpc(route, route->fallback_reason ? NULL : guess);
        router_log(router, DTF_LOG_WARNING, "payloads to %s go over gRPC: %s", task,
                   route->fallback_reason ? route->fallback_reason : guess);
    }
    if (route)
        route_settle(route);
    pthread_mutex_unlock(&router->lock);
}

static void transport_failed(struct route *route, const struct transport *transport, const dtf_error *cause)
{
    transport_add_cause(transport, cause, &route->dial.causes);
    if (route->dial.fault == ROUTE_FAULT_UNKNOWN && cause->code == DTF_RESOURCE_EXHAUSTED)
        route->dial.fault = ROUTE_OUT_OF_RESOURCES;
    else if (route->dial.fault == ROUTE_FAULT_UNKNOWN && cause->code == DTF_FAILED_PRECONDITION)
        route->dial.fault = ROUTE_ENDS_DIFFER;
    route->dial.may_pass |= transport->unusable.code == DTF_OK &&
                            (cause->code == DTF_UNAVAILABLE || cause->code == DTF_DEADLINE_EXCEEDED ||
                             cause->code == DTF_RESOURCE_EXHAUSTED);
    route->dial.next_transport = (size_t)(transport - route->router->transports.items) + 1;
}

static bool peer_is_dialling_us(const struct route *route)
{
    const struct session *session;
    TAILQ_FOREACH(session, &route->sessions, link)
        if (session->accepted && session->peer_listening && !session->peer_probing &&
            session->state == SESSION_OPENING)
            return true;
    return false;
}

void dial_advance(struct route *route)
{
    struct router *router = route->router;
    struct dial *dial = &route->dial;
    bool wanted = dial->probing ? !router->stopping : !TAILQ_EMPTY(&route->waiting);
    if (!wanted || dial->attempt || dial->retry.position || peer_is_dialling_us(route))
        return;
    while (dial->next_transport < router->transports.count) {
        struct transport *transport = &router->transports.items[dial->next_transport];
        if (transport->unusable.code != DTF_OK) {
            transport_failed(route, transport, &transport->unusable);
            continue;
        }
        dtf_error cause = {0};
        struct session *session;
        if (session_create(route, transport, false, &session, &cause) != DTF_OK) {
            dial_fail(route, &cause);
            return;
        }
        cause.code =
            session_ops(session)->connect(transport->plugin, route->task, session, &session->peer, &cause);
        if (cause.code == DTF_OK) {
            dial->attempt = session;
            return;
        }
        session_finish(session);
        transport_failed(route, transport, &cause);
    }
    no_transport_works(route, &dial->causes);
}

void dial_retry_due(struct router *router, uint64_t now)
{
    for (struct deadline *due; (due = deadlines_pop_due(&router->retries, now));) {
        struct route *route = CONTAINER_OF(due, struct route, dial.retry);
        route->dial.probing = route_uses_grpc(route);
        if (!route->dial.probing && TAILQ_EMPTY(&route->waiting))
            reset(route);
        else
            dial_advance(route);
    }
}

enum verdict {
    VERDICT_UNREACHABLE,
    VERDICT_SILENT,
    VERDICT_CROSSED,
    VERDICT_TRY_NEXT,
    VERDICT_NO_PLUGINS,
    VERDICT_FAIL
};

static void end_attempt(struct session *attempt, enum verdict verdict, const dtf_error *cause)
{
    struct route *route = attempt->route;
    if (verdict == VERDICT_NO_PLUGINS)
        route->dial.fault = ROUTE_PEER_LACKS_PLUGIN;
    session_close(attempt, cause);
    if (route->current)
        return;
    route->dial.unreachable = false;
    if (verdict != VERDICT_SILENT)
        route->dial.silences = 0;
    switch (verdict) {
    case VERDICT_SILENT:
        peer_silent(route, cause);
        break;
    case VERDICT_UNREACHABLE:
        peer_unreachable(route, cause);
        break;
    case VERDICT_CROSSED:
        route->dial.crossings++;
        retry_later(route);
        break;
    case VERDICT_TRY_NEXT:
        transport_failed(route, attempt->transport, cause);
        break;
    case VERDICT_NO_PLUGINS:
        no_transport_works(route, cause);
        break;
    case VERDICT_FAIL:
        dial_fail(route, cause);
        break;
    }
}

void dial_attempt_down(struct session *attempt, const dtf_error *error)
{
    /* A plugin that tired of waiting for the first answer has learnt nothing about the transport. */
    bool unanswered = attempt->exchanges > 0 && !attempt->answered;
    end_attempt(attempt, unanswered ? VERDICT_UNREACHABLE : VERDICT_TRY_NEXT, error);
}

/* Returns NULL, after telling the plugin, if there is to be no call. */
static struct router_exchange *begin_exchange(struct session *session, dtf_bytes offer,
                                              uint8_t data[ROUTER_MAX_HANDSHAKE], size_t *size)
{
    const struct route *route = session->route;
    if (!session->peer)
        return NULL;
    struct handshake envelope =
        router_envelope(route->router, HANDSHAKE_OFFER, session_ops(session)->name, offer);
    envelope.session = session->serial;
    if (session->offered || session->accepted || route->dial.crossings >= MAX_CROSSINGS)
        envelope.flags |= HANDSHAKE_INSIST;
    if (route->dial.probing)
        envelope.flags |= HANDSHAKE_PROBE;
    *size = handshake_encode(&envelope, data);

    struct router_exchange *exchange = NULL;
    dtf_error failure;
    if (!session->peer_listening)
        error_format(&failure, DTF_UNAVAILABLE, "call %s: it does not listen", route->task);
    else if (*size == 0)
        error_format(&failure, DTF_INTERNAL, "call %s: the plugin's offer is too long", route->task);
    else if (!(exchange = malloc(sizeof *exchange)))
        error_format(&failure, DTF_RESOURCE_EXHAUSTED, "call %s: out of memory", route->task);
    if (!exchange) {
        session_ops(session)->finish(session->peer, &failure, (dtf_bytes){0});
        return NULL;
    }
    router_log(route->router, DTF_LOG_DEBUG, "%s offers %s to %s", route->router->task,
               session_ops(session)->name, route->task);
    *exchange = (struct router_exchange){.session = session};
    session->exchanges++;
    session->offered = true;
    return exchange;
}

void dial_on_offer(void *context, dtf_bytes offer)
{
    struct session *session = context;
    struct route *route = session->route;
    struct router *router = route->router;
    uint8_t data[ROUTER_MAX_HANDSHAKE];
    size_t size = 0;
    pthread_mutex_lock(&router->lock);
    struct router_exchange *exchange = begin_exchange(session, offer, data, &size);
    pthread_mutex_unlock(&router->lock);
    if (exchange)
        router->host.exchange(router->host.context, route->task, (dtf_bytes){data, size}, exchange);
}

/* An attempt is the router's to give up. Any later exchange belongs to the plugin, which decides. */
static void exchange_failed(struct session *session, enum verdict verdict, const dtf_error *cause)
{
    struct route *route = session->route;
    if (route->dial.attempt == session) {
        end_attempt(session, verdict, cause);
        return;
    }
    router_log(route->router, DTF_LOG_DEBUG, "%s failed to renew its connection to %s: %s",
               route->router->task, route->task, cause->message);
    session_ops(session)->finish(session->peer, cause, (dtf_bytes){0});
}

static void call_failed(struct session *session, const dtf_error *error)
{
    dtf_error cause;
    switch (error->code) {
    case DTF_UNAVAILABLE:
        exchange_failed(session, VERDICT_UNREACHABLE, error);
        break;
    case DTF_DEADLINE_EXCEEDED:
        exchange_failed(
            session, VERDICT_SILENT,
            &(dtf_error){DTF_DEADLINE_EXCEEDED,
                         "it does not answer the handshake; it is frozen, or the network is down"});
        break;
    case DTF_INVALID_ARGUMENT:
    case DTF_UNIMPLEMENTED:
        error_format(
            &cause, DTF_FAILED_PRECONDITION,
            "the peer has no transport plugin, as it speaks plain gRPC; give it the same protocol (%s)",
            error->message);
        exchange_failed(session, VERDICT_NO_PLUGINS, &cause);
        break;
    default:
        exchange_failed(session, VERDICT_FAIL, error);
    }
}

static enum route_fault fault_in(const struct handshake *answer)
{
    if (answer->kind == HANDSHAKE_REFUSAL)
        return answer->code == DTF_UNIMPLEMENTED ? ROUTE_PEER_LACKS_PLUGIN : ROUTE_PEER_CANNOT_USE_PLUGIN;
    if (answer->kind != HANDSHAKE_PLUGIN_ERROR)
        return ROUTE_FAULT_UNKNOWN;
    return answer->code == DTF_FAILED_PRECONDITION ? ROUTE_ENDS_DIFFER : ROUTE_PEER_CANNOT_USE_PLUGIN;
}

enum route_fault route_fault(struct route *route)
{
    pthread_mutex_lock(&route->router->lock);
    enum route_fault fault = route->dial.fault;
    pthread_mutex_unlock(&route->router->lock);
    return fault;
}

static void call_answered(struct session *session, dtf_bytes bytes)
{
    session->answered = true;
    session->route->dial.unreachable = false;
    session->route->dial.silences = 0;
    route_review_silence(session->route, true);
    struct handshake answer;
    dtf_error cause;
    if (handshake_decode(bytes, &answer, &cause) != DTF_OK) {
        exchange_failed(session, VERDICT_NO_PLUGINS, &cause);
        return;
    }
    if (answer.code != DTF_OK)
        error_format(&cause, answer.code, "the peer refused: %.*s", (int)answer.body.size,
                     (const char *)answer.body.data);
    session->route->dial.fault = fault_in(&answer);
    switch (answer.kind) {
    case HANDSHAKE_ANSWER:
        if (session->state == SESSION_OPENING)
            session->peer_instance = answer.instance;
        session_ops(session)->finish(session->peer, NULL, answer.body);
        break;
    case HANDSHAKE_PLUGIN_ERROR:
        /* The plugin may have something else to offer. */
        session_ops(session)->finish(session->peer, &cause, (dtf_bytes){0});
        break;
    case HANDSHAKE_REFUSAL:
        exchange_failed(session, answer.code == DTF_UNAVAILABLE ? VERDICT_UNREACHABLE : VERDICT_TRY_NEXT,
                        &cause);
        break;
    case HANDSHAKE_CROSSED:
        if (session->route->dial.crossings < MAX_CROSSINGS) {
            exchange_failed(session, VERDICT_CROSSED,
                            &(dtf_error){DTF_ABORTED, "the peer is opening a session of its own"});
            break;
        }
        /* Falls through. */
    case HANDSHAKE_OFFER:
        exchange_failed(session, VERDICT_NO_PLUGINS,
                        &(dtf_error){DTF_FAILED_PRECONDITION, "the peer's handshake is no answer to ours"});
        break;
    }
}

void router_exchanged(struct router_exchange *exchange, const dtf_error *error, dtf_bytes answer)
{
    struct session *session = exchange->session;
    struct route *route = session->route;
    struct router *router = route->router;
    bool is_lifeline = exchange->is_lifeline;
    free(exchange);

    pthread_mutex_lock(&router->lock);
    session->exchanges--;
    if (session->state == SESSION_CLOSED) {
        session_finish(session);
    } else if (session->peer && is_lifeline) {
        lifeline_call_ended(session);
    } else if (session->peer) {
        if (error && error->code != DTF_OK)
            call_failed(session, error);
        else
            call_answered(session, answer);
        dial_advance(route);
    }
    pthread_mutex_unlock(&router->lock);
}
