#include "host/router/fetches.h"

#include "base/error.h"
#include "base/macros.h"
#include "host/router/dial.h"
#include "host/router/routes.h"
#include "host/router/sessions.h"

#include <stdlib.h>

enum fetch_phase {
    PHASE_OVER, /* Or about to be: nothing is left to cancel. */
    PHASE_WAITING,
    PHASE_SUBMITTED /* Stays so once the plugin is done, so that completing takes no lock. */
};

/* Stored in router_fetch.router_state. Written under the router's lock or the fetch lock. */
struct __attribute__((may_alias)) fetch_state {
    enum fetch_phase phase;
    enum fetch_end end;
    struct route *route;
    uint64_t session_serial;
    uint64_t id;
    union {
        TAILQ_ENTRY(fetch_state) link; /* While it waits. */
        struct job delivery;
    };
    struct timer deadline;
    dtf_error *rejection;
};

_Static_assert(sizeof(struct fetch_state) <= sizeof((struct router_fetch){0}.router_state),
               "the state must fit in router_state");

_Static_assert(offsetof(struct fetch_state, phase) == 0 && PHASE_OVER == 0,
               "router_fetch_init leaves nothing to cancel");

static struct fetch_state *state_of(struct router_fetch *fetch)
{
    return (struct fetch_state *)fetch->router_state;
}

static struct router_fetch *fetch_of(struct fetch_state *state)
{
    return CONTAINER_OF(state, struct router_fetch, router_state);
}

void fetches_init(struct route_fetches *fetches)
{
    pthread_mutex_init(&fetches->lock, NULL);
    TAILQ_INIT(&fetches->waiting);
}

void fetches_free(struct route_fetches *fetches)
{
    pthread_mutex_destroy(&fetches->lock);
}

/* Once this succeeds, the fetch may complete and be freed at any moment. */
ALWAYS_INLINE dtf_code submit(const struct route_fetches *fetches, struct router_fetch *fetch,
                              dtf_error *error)
{
    struct fetch_state *state = state_of(fetch);
    state->phase = PHASE_SUBMITTED;
    state->session_serial = fetches->serial;
    fetch->fetch.context = fetch;
    dtf_code code = fetches->ops->fetch(fetches->peer, &fetch->fetch, &state->id, error);
    if (code != DTF_OK)
        state->phase = PHASE_OVER;
    return code;
}

static dtf_code stopping(const struct route *route, dtf_error *error)
{
    return error_set(error, DTF_CANCELLED, "fetch from %s: node %s is stopping", route_task(route),
                     route_env(route)->task);
}

static void describe_end(struct fetch_state *state, dtf_error *error)
{
    struct route *route = state->route;
    switch (state->end) {
    case FETCH_USE_GRPC:
        break;
    case FETCH_ROUTE_FAILED:
        error_copy(error, &route_fetches(route)->failure);
        break;
    case FETCH_REJECTED:
        if (state->rejection)
            error_copy(error, state->rejection);
        else
            error_format(error, DTF_RESOURCE_EXHAUSTED, "fetch from %s: out of memory", route_task(route));
        free(state->rejection);
        break;
    case FETCH_CANCELLED:
        error_format(error, DTF_CANCELLED, "fetch from %s: cancelled", route_task(route));
        break;
    case FETCH_EXPIRED:
        error_format(
            error, DTF_DEADLINE_EXCEEDED,
            "fetch from %s: the deadline passed during the handshake; check that the peer is running and "
            "can be reached",
            route_task(route));
        break;
    case FETCH_PEER_NEVER_CAME:
        error_format(
            error, DTF_DEADLINE_EXCEEDED,
            "fetch from %s: the peer never came before the deadline; check that it is running at that "
            "address (last cause: %s)",
            route_task(route), route_fetches(route)->failure.message);
        break;
    case FETCH_STOPPED:
        stopping(route, error);
        break;
    }
}

static void deliver(struct job *job)
{
    struct fetch_state *state = CONTAINER_OF(job, struct fetch_state, delivery);
    struct router_fetch *fetch = fetch_of(state);
    dtf_error error;
    pthread_mutex_lock(route_env(state->route)->lock);
    describe_end(state, &error);
    pthread_mutex_unlock(route_env(state->route)->lock);
    bool use_grpc = state->end == FETCH_USE_GRPC;
    fetch->done(fetch, use_grpc ? ROUTER_USE_GRPC : ROUTER_FAILED, use_grpc ? NULL : &error);
}

static void finish(struct fetch_state *state, enum fetch_end end)
{
    state->phase = PHASE_OVER;
    state->end = end;
    scheduler_post(route_env(state->route)->scheduler, &state->delivery, deliver);
}

static void stop_waiting(struct fetch_state *state)
{
    const struct router_env *env = route_env(state->route);
    TAILQ_REMOVE(&route_fetches(state->route)->waiting, state, link);
    scheduler_disarm(env->scheduler, &state->deadline);
    --*env->waiting_fetches;
}

static void end_waiting(struct fetch_state *state, enum fetch_end end)
{
    stop_waiting(state);
    finish(state, end);
}

static void expire(struct timer *timer)
{
    struct fetch_state *state = CONTAINER_OF(timer, struct fetch_state, deadline);
    end_waiting(state, dial_peer_is_unreachable(state->route) ? FETCH_PEER_NEVER_CAME : FETCH_EXPIRED);
}

static dtf_code start_waiting(struct route *route, struct router_fetch *fetch, dtf_error *error)
{
    const struct router_env *env = route_env(route);
    struct fetch_state *state = state_of(fetch);
    *state = (struct fetch_state){.route = route};
    if (router_is_stopping(env))
        return stopping(route, error);
    route_pin(route);
    if (route_uses_grpc(route)) {
        finish(state, FETCH_USE_GRPC);
        return DTF_OK;
    }
    if (*env->waiting_fetches == ROUTER_MAX_WAITING)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "fetch from %s: %d fetches already wait for a session, which is the limit",
                         route_task(route), ROUTER_MAX_WAITING);
    if (fetch->fetch.deadline_ns &&
        !scheduler_arm(env->scheduler, &state->deadline, fetch->fetch.deadline_ns, expire))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "fetch from %s: out of memory", route_task(route));
    state->phase = PHASE_WAITING;
    TAILQ_INSERT_TAIL(&route_fetches(route)->waiting, state, link);
    ++*env->waiting_fetches;
    dial_advance(route);
    return DTF_OK;
}

dtf_code router_fetch(struct route *route, struct router_fetch *fetch, dtf_error *error)
{
    struct route_fetches *fetches = (struct route_fetches *)route; /* Its first member; this saves a call. */
    pthread_mutex_lock(&fetches->lock);
    bool established = fetches->peer != NULL;
    dtf_code code = established ? submit(fetches, fetch, error) : DTF_OK;
    pthread_mutex_unlock(&fetches->lock);
    if (established)
        return code;

    pthread_mutex_lock(route_env(route)->lock);
    code = fetches->peer ? submit(fetches, fetch, error) : start_waiting(route, fetch, error);
    pthread_mutex_unlock(route_env(route)->lock);
    return code;
}

void router_cancel(struct route *route, struct router_fetch *fetch)
{
    struct fetch_state *state = state_of(fetch);
    pthread_mutex_lock(route_env(route)->lock);
    pthread_mutex_lock(&route_fetches(route)->lock);
    if (state->phase == PHASE_WAITING)
        end_waiting(state, FETCH_CANCELLED);
    else if (state->phase == PHASE_SUBMITTED)
        for (struct session *session = NULL; (session = session_next(route, session));)
            if (session_spec(session)->serial == state->session_serial && session_peer(session))
                session_spec(session)->ops->cancel(session_peer(session), state->id);
    pthread_mutex_unlock(&route_fetches(route)->lock);
    pthread_mutex_unlock(route_env(route)->lock);
}

void fetches_use_session(struct route *route, struct session *session)
{
    struct route_fetches *fetches = route_fetches(route);
    pthread_mutex_lock(&fetches->lock);
    fetches->peer = session ? session_peer(session) : NULL;
    if (session) {
        fetches->ops = session_spec(session)->ops;
        fetches->serial = session_spec(session)->serial;
    }
    for (struct fetch_state *state; session && (state = TAILQ_FIRST(&fetches->waiting));) {
        stop_waiting(state);
        dtf_error error;
        if (submit(fetches, fetch_of(state), &error) == DTF_OK)
            continue;
        state->rejection = malloc(sizeof error);
        if (state->rejection)
            error_copy(state->rejection, &error);
        finish(state, FETCH_REJECTED);
    }
    pthread_mutex_unlock(&fetches->lock);
}

bool fetches_have_session(struct route *route)
{
    return route_fetches(route)->peer != NULL;
}

bool fetches_are_waiting(struct route *route)
{
    return !TAILQ_EMPTY(&route_fetches(route)->waiting);
}

void fetches_fail(struct route *route, dtf_code code, const char *cause, bool final)
{
    struct route_fetches *fetches = route_fetches(route);
    error_format(&fetches->failure, code, "connect to %s: %s", route_task(route), cause);
    for (struct fetch_state *state = TAILQ_FIRST(&fetches->waiting), *next; state; state = next) {
        next = TAILQ_NEXT(state, link);
        if (final || !fetch_of(state)->wait_for_peer)
            end_waiting(state, FETCH_ROUTE_FAILED);
    }
}

void fetches_end_waiting(struct route *route, enum fetch_end end)
{
    while (fetches_are_waiting(route))
        end_waiting(TAILQ_FIRST(&route_fetches(route)->waiting), end);
}

dtf_code fetch_on_allocate(void *context, dtf_bytes metadata, uint64_t size, dtf_buffer *buffer,
                           dtf_error *error)
{
    struct router_fetch *fetch = context;
    return fetch->allocate(fetch, metadata, size, buffer, error);
}

void fetch_on_done(void *context, const dtf_error *error)
{
    struct router_fetch *fetch = context;
    fetch->done(fetch, error ? ROUTER_FAILED : ROUTER_FETCHED, error);
}
