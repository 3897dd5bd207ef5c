/* A fetch goes straight to the route's session. Without one it waits here, not in a plugin, so that nothing
 * has been asked of the peer if the route ends up on gRPC. */
#include "base/error.h"
#include "base/macros.h"
#include "host/router/router_private.h"

#include <stdlib.h>

enum fetch_phase {
    PHASE_OVER, /* Or about to be: nothing is left to cancel. */
    PHASE_WAITING,
    PHASE_SUBMITTED /* Stays so once the plugin is done, so that completing takes no lock. */
};

/* Lies in router_fetch.router_state. Written under the router's lock or the route's. */
struct __attribute__((may_alias)) fetch_state {
    enum fetch_phase phase;
    enum fetch_end end;
    struct route *route;
    uint64_t session_serial;
    uint64_t id;
    TAILQ_ENTRY(fetch_state) link;
    struct deadline deadline;
    dtf_error *rejection;
};

_Static_assert(sizeof(struct fetch_state) <= sizeof((struct router_fetch){0}.router_state),
               "the state must fit the room that the host gives it");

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

/* Once this succeeds, the fetch may complete and be freed at any moment. */
static dtf_code submit(struct session *session, struct router_fetch *fetch, dtf_error *error)
{
    struct fetch_state *state = state_of(fetch);
    state->phase = PHASE_SUBMITTED;
    state->session_serial = session->serial;
    fetch->fetch.context = fetch;
    dtf_code code = session_ops(session)->fetch(session->peer, &fetch->fetch, &state->id, error);
    if (code != DTF_OK)
        state->phase = PHASE_OVER;
    return code;
}

static void stop_waiting(struct fetch_state *state)
{
    struct router *router = state->route->router;
    TAILQ_REMOVE(&state->route->waiting, state, link);
    deadlines_remove(&router->fetch_deadlines, &state->deadline);
    router->waiting_count--;
}

static void finish(struct fetch_state *state, enum fetch_end end)
{
    struct router *router = state->route->router;
    state->phase = PHASE_OVER;
    state->end = end;
    TAILQ_INSERT_TAIL(&router->finished, state, link);
    pthread_cond_signal(&router->work);
}

static void end_waiting(struct fetch_state *state, enum fetch_end end)
{
    stop_waiting(state);
    finish(state, end);
}

static dtf_code stopping(const struct route *route, dtf_error *error)
{
    return error_set(error, DTF_CANCELLED, "fetch from %s: node %s is stopping", route->task,
                     route->router->task);
}

static dtf_code start_waiting(struct route *route, struct router_fetch *fetch, dtf_error *error)
{
    struct router *router = route->router;
    struct fetch_state *state = state_of(fetch);
    *state = (struct fetch_state){.route = route};
    if (router->stopping)
        return stopping(route, error);
    route->pinned = true;
    if (route_uses_grpc(route)) {
        finish(state, FETCH_USE_GRPC);
        return DTF_OK;
    }
    if (router->waiting_count == ROUTER_MAX_WAITING)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "fetch from %s: the limit of %d fetches are already waiting for a session",
                         route->task, ROUTER_MAX_WAITING);
    if (fetch->fetch.deadline_ns) {
        if (!deadlines_set(&router->fetch_deadlines, &state->deadline, fetch->fetch.deadline_ns))
            return error_set(error, DTF_RESOURCE_EXHAUSTED, "fetch from %s: out of memory", route->task);
        if (deadlines_next(&router->fetch_deadlines) == fetch->fetch.deadline_ns)
            pthread_cond_signal(&router->work);
    }
    state->phase = PHASE_WAITING;
    TAILQ_INSERT_TAIL(&route->waiting, state, link);
    router->waiting_count++;
    dial_advance(route);
    return DTF_OK;
}

dtf_code router_fetch(struct route *route, struct router_fetch *fetch, dtf_error *error)
{
    pthread_mutex_lock(&route->lock);
    bool established = route->current != NULL;
    dtf_code code = established ? submit(route->current, fetch, error) : DTF_OK;
    pthread_mutex_unlock(&route->lock);
    if (established)
        return code;

    pthread_mutex_lock(&route->router->lock);
    code = route->current ? submit(route->current, fetch, error) : start_waiting(route, fetch, error);
    pthread_mutex_unlock(&route->router->lock);
    return code;
}

static void cancel_submitted(const struct route *route, const struct fetch_state *state)
{
    struct session *session;
    TAILQ_FOREACH(session, &route->sessions, link)
        if (session->serial == state->session_serial && session->peer)
            session_ops(session)->cancel(session->peer, state->id);
}

void router_cancel(struct route *route, struct router_fetch *fetch)
{
    struct fetch_state *state = state_of(fetch);
    pthread_mutex_lock(&route->router->lock);
    pthread_mutex_lock(&route->lock);
    if (state->phase == PHASE_WAITING)
        end_waiting(state, FETCH_CANCELLED);
    else if (state->phase == PHASE_SUBMITTED)
        cancel_submitted(route, state);
    pthread_mutex_unlock(&route->lock);
    pthread_mutex_unlock(&route->router->lock);
}

void fetches_submit_waiting(struct route *route)
{
    for (struct fetch_state *state; (state = TAILQ_FIRST(&route->waiting));) {
        stop_waiting(state);
        dtf_error error;
        if (submit(route->current, fetch_of(state), &error) == DTF_OK)
            continue;
        state->rejection = malloc(sizeof error);
        if (state->rejection)
            error_copy(state->rejection, &error);
        finish(state, FETCH_REJECTED);
    }
}

void fetches_end_waiting(struct route *route, enum fetch_end end)
{
    while (!TAILQ_EMPTY(&route->waiting))
        end_waiting(TAILQ_FIRST(&route->waiting), end);
}

void fetches_fail_impatient(struct route *route)
{
    for (struct fetch_state *state = TAILQ_FIRST(&route->waiting), *next; state; state = next) {
        next = TAILQ_NEXT(state, link);
        if (!fetch_of(state)->wait_for_peer)
            end_waiting(state, FETCH_ROUTE_FAILED);
    }
}

void fetches_expire(struct router *router, uint64_t now)
{
    for (struct deadline *due; (due = deadlines_pop_due(&router->fetch_deadlines, now));) {
        struct fetch_state *state = CONTAINER_OF(due, struct fetch_state, deadline);
        end_waiting(state, state->route->dial.unreachable ? FETCH_PEER_NEVER_CAME : FETCH_EXPIRED);
    }
}

static void describe_end(struct fetch_state *state, dtf_error *error)
{
    const struct route *route = state->route;
    switch (state->end) {
    case FETCH_USE_GRPC:
        break;
    case FETCH_ROUTE_FAILED:
        error_copy(error, &route->failure);
        break;
    case FETCH_REJECTED:
        if (state->rejection)
            error_copy(error, state->rejection);
        else
            error_format(error, DTF_RESOURCE_EXHAUSTED, "fetch from %s: out of memory", route->task);
        free(state->rejection);
        break;
    case FETCH_CANCELLED:
        error_format(error, DTF_CANCELLED, "fetch from %s: cancelled", route->task);
        break;
    case FETCH_EXPIRED:
        error_format(
            error, DTF_DEADLINE_EXCEEDED,
            "fetch from %s: the deadline passed during the handshake; check that the peer is running and "
            "can be reached",
            route->task);
        break;
    case FETCH_PEER_NEVER_CAME:
        error_format(
            error, DTF_DEADLINE_EXCEEDED,
            "fetch from %s: the peer never came before the deadline; check that it is running at that "
            "address (last cause: %s)",
            route->task, route->failure.message);
        break;
    case FETCH_STOPPED:
        stopping(route, error);
        break;
    }
}

bool fetches_deliver_one(struct router *router)
{
    struct fetch_state *state = TAILQ_FIRST(&router->finished);
    if (!state)
        return false;
    TAILQ_REMOVE(&router->finished, state, link);
    dtf_error error;
    describe_end(state, &error);
    bool use_grpc = state->end == FETCH_USE_GRPC;
    struct router_fetch *fetch = fetch_of(state);
    pthread_mutex_unlock(&router->lock);
    fetch->done(fetch, use_grpc ? ROUTER_USE_GRPC : ROUTER_FAILED, use_grpc ? NULL : &error);
    pthread_mutex_lock(&router->lock);
    return true;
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
