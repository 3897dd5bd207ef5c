#include "host/router/dial.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "host/router/fetches.h"
#include "host/router/log_queue.h"
#include "host/router/routes.h"
#include "host/router/sessions.h"
#include "host/router/stats.h"

#define FIRST_RETRY_MS 4
/* A peer may keep saying that its own offer is on the way, if it can't reach us. After this many such
 * answers, our offer carries HANDSHAKE_INSIST. */
#define MAX_CROSSINGS 6

void dial_init(struct route *route)
{
    route_dial(route)->route = route;
    atomic_init(&route_dial(route)->uses_grpc, route_env(route)->transports->count == 0);
}

bool route_uses_grpc(const struct route *route)
{
    return atomic_load_explicit(&route_dial((struct route *)route)->uses_grpc, memory_order_relaxed);
}

struct session *dial_attempt(struct route *route)
{
    return route_dial(route)->attempt;
}

void dial_forget_attempt(struct session *session)
{
    struct dial *dial = route_dial(session_spec(session)->route);
    if (dial->attempt == session)
        dial->attempt = NULL;
}

bool dial_peer_is_unreachable(struct route *route)
{
    return route_dial(route)->unreachable;
}

uint64_t dial_silent_ms(struct route *route)
{
    return (uint64_t)route_dial(route)->timeouts * ROUTER_HANDSHAKE_MS;
}

static void restart_search(struct dial *dial)
{
    dial->next_transport = 0;
    dial->causes.code = DTF_OK;
    dial->transient = false;
}

static void reset(struct dial *dial)
{
    restart_search(dial);
    scheduler_disarm(route_env(dial->route)->scheduler, &dial->retry);
    dial->retries = dial->crossings = dial->timeouts = 0;
    dial->unreachable = dial->probing = false;
    stats_review_silence(dial->route, false);
    if (!dial->uses_grpc)
        dial->probe_delay_ms = 0;
}

static void retry_due(struct timer *timer)
{
    struct dial *dial = CONTAINER_OF(timer, struct dial, retry);
    dial->probing = dial->uses_grpc;
    if (dial->probing || fetches_are_waiting(dial->route))
        dial_advance(dial->route);
    else
        reset(dial);
}

static void arm_retry(struct dial *dial, uint64_t delay_ms)
{
    scheduler_arm(route_env(dial->route)->scheduler, &dial->retry, clock_now() + delay_ms * NS_PER_MS,
                  retry_due);
}

/* Without the memory for its timer, the route stays on gRPC. */
static void probe_later(struct dial *dial)
{
    dial->probe_delay_ms = MIN(MAX(2 * dial->probe_delay_ms, ROUTER_FIRST_PROBE_MS), ROUTER_MAX_PROBE_MS);
    arm_retry(dial, dial->probe_delay_ms);
}

/* For a search that has learnt nothing about the transports. */
static void abandon_search(struct dial *dial)
{
    reset(dial);
    if (dial->probe_delay_ms != 0)
        probe_later(dial);
}

void dial_succeeded(struct route *route)
{
    struct dial *dial = route_dial(route);
    dial->uses_grpc = false;
    /* Once an attempt has been answered, the peer may be relying on it. */
    if (dial->attempt && !dial->answered)
        session_close(dial->attempt, &(dtf_error){DTF_ABORTED, "the peer has opened a session of its own"});
    reset(dial);
}

static void fail(struct dial *dial, const dtf_error *cause)
{
    fetches_fail(dial->route, cause->code, cause->message, true);
    abandon_search(dial);
}

void dial_start_over(struct route *route, const dtf_error *why)
{
    route_dial(route)->uses_grpc = route_env(route)->transports->count == 0;
    fail(route_dial(route), why);
}

static void retry_later(struct dial *dial)
{
    if (!fetches_are_waiting(dial->route)) {
        abandon_search(dial);
        return;
    }
    uint64_t delay_ms = (uint64_t)FIRST_RETRY_MS << dial->retries;
    if (delay_ms < ROUTER_MAX_RETRY_MS)
        dial->retries++;
    arm_retry(dial, MIN(delay_ms, ROUTER_MAX_RETRY_MS));
    if (!timer_is_armed(&dial->retry))
        fail(dial, &(dtf_error){DTF_RESOURCE_EXHAUSTED, "out of memory"});
}

static void peer_unreachable(struct dial *dial, const dtf_error *cause)
{
    dial->unreachable = true;
    restart_search(dial);
    fetches_fail(dial->route, DTF_UNAVAILABLE, cause->message, false);
    retry_later(dial);
}

/* Silence is measured in calls that timed out, so a stall of this process counts as one call at most. */
static void peer_silent(struct dial *dial, const dtf_error *cause)
{
    dial->timeouts++;
    if (dial->probing ||
        (dial->timeouts > 1 && dial_silent_ms(dial->route) >= route_env(dial->route)->peer_timeout_ms)) {
        peer_unreachable(dial, cause);
        return;
    }
    stats_review_silence(dial->route, false);
    retry_later(dial);
}

static void no_transport_works(struct dial *dial, const dtf_error *causes)
{
    if (!route_env(dial->route)->transports->fallback) {
        dtf_error text;
        error_format(&text, DTF_FAILED_PRECONDITION, "no transport works, and fallback to gRPC is off: %s",
                     causes->message);
        fail(dial, &text);
        return;
    }
    /* The warning is queued first, so that the user sees it before the fetches complete. */
    stats_report_fallback(dial->route, causes->message);
    dial->uses_grpc = true;
    fetches_end_waiting(dial->route, FETCH_USE_GRPC);
    bool transient = dial->transient;
    reset(dial);
    if (transient)
        probe_later(dial);
}

static void transport_failed(struct dial *dial, const struct transport *transport, const dtf_error *cause)
{
    transport_add_cause(transport, cause, &dial->causes);
    if (dial->fault == ROUTE_FAULT_UNKNOWN && cause->code == DTF_RESOURCE_EXHAUSTED)
        dial->fault = ROUTE_OUT_OF_RESOURCES;
    else if (dial->fault == ROUTE_FAULT_UNKNOWN && cause->code == DTF_FAILED_PRECONDITION)
        dial->fault = ROUTE_ENDS_DIFFER;
    dial->transient |= transport->unusable.code == DTF_OK &&
                       (cause->code == DTF_UNAVAILABLE || cause->code == DTF_DEADLINE_EXCEEDED ||
                        cause->code == DTF_RESOURCE_EXHAUSTED);
    dial->next_transport = (size_t)(transport - route_env(dial->route)->transports->items) + 1;
}

static bool peer_is_dialling_us(struct route *route)
{
    for (struct session *session = NULL; (session = session_next(route, session));) {
        const struct session_spec *spec = session_spec(session);
        if (spec->accepted && spec->peer_listening && !spec->peer_probing &&
            session_state(session) == SESSION_OPENING)
            return true;
    }
    return false;
}

void dial_advance(struct route *route)
{
    const struct router_env *env = route_env(route);
    struct dial *dial = route_dial(route);
    bool wanted = dial->probing ? !router_is_stopping(env) : fetches_are_waiting(route);
    if (!wanted || dial->attempt || timer_is_armed(&dial->retry) || peer_is_dialling_us(route))
        return;
    while (dial->next_transport < env->transports->count) {
        struct transport *transport = &env->transports->items[dial->next_transport];
        if (transport->unusable.code != DTF_OK) {
            transport_failed(dial, transport, &transport->unusable);
            continue;
        }
        dtf_error cause = {0};
        struct session *session;
        if (session_create((struct session_spec){route, transport, .peer_listening = true}, &session,
                           &cause) != DTF_OK) {
            fail(dial, &cause);
            return;
        }
        dtf_peer *peer = NULL;
        cause.code =
            transport->library.ops->connect(transport->plugin, route_task(route), session, &peer, &cause);
        if (cause.code == DTF_OK) {
            session_set_peer(session, peer);
            dial->attempt = session;
            dial->offered = dial->answered = false;
            return;
        }
        session_finish(session);
        transport_failed(dial, transport, &cause);
    }
    no_transport_works(dial, &dial->causes);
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
    struct dial *dial = route_dial(session_spec(attempt)->route);
    if (verdict == VERDICT_NO_PLUGINS)
        dial->fault = ROUTE_PEER_LACKS_PLUGIN;
    session_close(attempt, cause);
    if (fetches_have_session(dial->route))
        return;
    dial->unreachable = false;
    if (verdict != VERDICT_SILENT)
        dial->timeouts = 0;
    switch (verdict) {
    case VERDICT_SILENT:
        peer_silent(dial, cause);
        break;
    case VERDICT_UNREACHABLE:
        peer_unreachable(dial, cause);
        break;
    case VERDICT_CROSSED:
        dial->crossings++;
        retry_later(dial);
        break;
    case VERDICT_TRY_NEXT:
        transport_failed(dial, session_spec(attempt)->transport, cause);
        break;
    case VERDICT_NO_PLUGINS:
        no_transport_works(dial, cause);
        break;
    case VERDICT_FAIL:
        fail(dial, cause);
        break;
    }
}

void dial_attempt_down(struct session *attempt, const dtf_error *error)
{
    /* A plugin that timed out waiting for the first answer has learnt nothing about the transport. */
    const struct dial *dial = route_dial(session_spec(attempt)->route);
    end_attempt(attempt, dial->offered && !dial->answered ? VERDICT_UNREACHABLE : VERDICT_TRY_NEXT, error);
}

static void tell_plugin(struct session *session, const dtf_error *error, dtf_bytes answer)
{
    session_spec(session)->ops->finish(session_peer(session), error, answer);
}

/* The router gives up a failed attempt itself. If a later exchange fails, the plugin decides what follows. */
static void exchange_failed(struct session *session, enum verdict verdict, const dtf_error *cause)
{
    const struct session_spec *spec = session_spec(session);
    if (dial_attempt(spec->route) == session) {
        end_attempt(session, verdict, cause);
        return;
    }
    router_log(spec->env, DTF_LOG_DEBUG, "%s failed to renew its connection to %s: %s", spec->env->task,
               spec->task, cause->message);
    tell_plugin(session, cause, (dtf_bytes){0});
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
    if (answer->code == DTF_OUT_OF_RANGE)
        return ROUTE_PEER_OUT_OF_RANGE;
    return answer->code == DTF_FAILED_PRECONDITION ? ROUTE_ENDS_DIFFER : ROUTE_PEER_CANNOT_USE_PLUGIN;
}

enum route_fault route_fault(struct route *route)
{
    pthread_mutex_lock(route_env(route)->lock);
    enum route_fault fault = route_dial(route)->fault;
    pthread_mutex_unlock(route_env(route)->lock);
    return fault;
}

static void call_answered(struct session *session, dtf_bytes bytes)
{
    struct dial *dial = route_dial(session_spec(session)->route);
    dial->answered |= dial->attempt == session;
    dial->unreachable = false;
    dial->timeouts = 0;
    stats_review_silence(dial->route, true);
    struct handshake answer;
    dtf_error cause;
    if (handshake_decode(bytes, &answer, &cause) != DTF_OK) {
        exchange_failed(session, VERDICT_NO_PLUGINS, &cause);
        return;
    }
    if (answer.code != DTF_OK)
        error_format(&cause, answer.code, "the peer refused: %.*s", (int)answer.body.size,
                     (const char *)answer.body.data);
    dial->fault = fault_in(&answer);
    switch (answer.kind) {
    case HANDSHAKE_ANSWER:
        session_set_peer_instance(session, answer.instance);
        tell_plugin(session, NULL, answer.body);
        break;
    case HANDSHAKE_PLUGIN_ERROR:
        /* The plugin may have something else to offer. */
        tell_plugin(session, &cause, (dtf_bytes){0});
        break;
    case HANDSHAKE_REFUSAL:
        exchange_failed(session, answer.code == DTF_UNAVAILABLE ? VERDICT_UNREACHABLE : VERDICT_TRY_NEXT,
                        &cause);
        break;
    case HANDSHAKE_CROSSED:
        if (dial->crossings < MAX_CROSSINGS) {
            exchange_failed(session, VERDICT_CROSSED,
                            &(dtf_error){DTF_ABORTED, "the peer is opening a session of its own"});
            break;
        }
        /* Falls through. */
    case HANDSHAKE_OFFER:
        exchange_failed(session, VERDICT_NO_PLUGINS,
                        &(dtf_error){DTF_FAILED_PRECONDITION, "the peer's reply does not answer our offer"});
        break;
    }
}

static void call_ended(struct session *session, const dtf_error *error, dtf_bytes answer)
{
    if (error && error->code != DTF_OK)
        call_failed(session, error);
    else
        call_answered(session, answer);
    dial_advance(session_spec(session)->route);
}

/* Returns NULL, after telling the plugin, if there is to be no call. */
static struct router_exchange *begin_exchange(struct session *session, dtf_bytes offer,
                                              uint8_t data[ROUTER_MAX_HANDSHAKE], size_t *size)
{
    const struct session_spec *spec = session_spec(session);
    struct dial *dial = route_dial(spec->route);
    struct handshake envelope = router_envelope(spec->env, HANDSHAKE_OFFER, spec->ops->name, offer);
    envelope.session = spec->serial;
    if (session != dial->attempt || dial->offered || dial->crossings >= MAX_CROSSINGS)
        envelope.flags |= HANDSHAKE_INSIST;
    if (dial->probing)
        envelope.flags |= HANDSHAKE_PROBE;
    *size = handshake_encode(&envelope, data);

    struct router_exchange *exchange = NULL;
    dtf_error failure;
    if (!spec->peer_listening)
        error_format(&failure, DTF_UNAVAILABLE, "call %s: it does not listen", spec->task);
    else if (*size == 0)
        error_format(&failure, DTF_INTERNAL, "call %s: the plugin's offer is too long", spec->task);
    else if (!(exchange = session_begin_exchange(session, call_ended)))
        error_format(&failure, DTF_RESOURCE_EXHAUSTED, "call %s: out of memory", spec->task);
    if (!exchange) {
        tell_plugin(session, &failure, (dtf_bytes){0});
        return NULL;
    }
    router_log(spec->env, DTF_LOG_DEBUG, "%s offers %s to %s", spec->env->task, spec->ops->name, spec->task);
    dial->offered |= session == dial->attempt;
    return exchange;
}

void dial_on_offer(void *context, dtf_bytes offer)
{
    const struct session_spec *spec = session_spec(context);
    uint8_t data[ROUTER_MAX_HANDSHAKE];
    size_t size = 0;
    pthread_mutex_lock(spec->env->lock);
    struct router_exchange *exchange =
        session_peer(context) ? begin_exchange(context, offer, data, &size) : NULL;
    pthread_mutex_unlock(spec->env->lock);
    if (exchange)
        spec->env->host.exchange(spec->env->host.context, spec->task, (dtf_bytes){data, size}, exchange);
}
