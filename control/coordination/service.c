#include "control/coordination/service.h"
#include "control/rpc/message.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/session.h"
#include "control/peers/callers.h"

#include <inttypes.h>

static dtf_code check_running(const dtf_node *node, dtf_error *error)
{
    if (node->state == NODE_STOPPED)
        return error_set(error, DTF_UNAVAILABLE, "the coordinator %s has stopped", node->name);
    return DTF_OK;
}

static void on_connect(void *context, struct server_call *call, void *request)
{
    dtf_node *node = context;
    struct held *held = held_create(node, call, (dtf_bytes){0});
    if (!held)
        return;
    dtf_error error;
    pthread_mutex_lock(&node->lock);
    if (check_running(node, &error) != DTF_OK || caller_check_task(call, &error) != DTF_OK ||
        serve_connect(held, request, &error) != DTF_OK)
        held_refuse(held, &error);
    pthread_mutex_unlock(&node->lock);
}

static dtf_code admit(struct held *held, const Dtf__CoordinationRequest *request, serve_fn *serve,
                      dtf_error *error)
{
    const struct coordination *coordination = held->node->coordination;
    struct session *session = coordination->session;
    if (request->session != 0 && request->session == coordination->ended_id) {
        session_answer_ended(held);
        return DTF_OK;
    }
    dtf_code code = check_running(held->node, error);
    if (code != DTF_OK)
        return code;
    if (!session || session->phase == SESSION_FORMING || session->id != request->session)
        return error_set(error, DTF_ABORTED,
                         "session %016" PRIx64 " is stale: it has ended, or the coordinator %s has restarted",
                         request->session, held->node->name);
    if ((code = roster_check_rank(&session->roster, request->rank, error)) != DTF_OK)
        return code;
    held->session = session;
    held->rank = request->rank;
    return serve(held, request, error);
}

static void dispatch(dtf_node *node, struct server_call *call, const Dtf__CoordinationRequest *request,
                     serve_fn *serve)
{
    struct held *held = held_create(node, call, message_view(request->name));
    if (!held)
        return;
    dtf_error error;
    pthread_mutex_lock(&node->lock);
    if (admit(held, request, serve, &error) != DTF_OK)
        held_refuse(held, &error);
    pthread_mutex_unlock(&node->lock);
}

#define DISPATCHER(method)                                                                                   \
    static void on_##method(void *node, struct server_call *call, void *request)                             \
    {                                                                                                        \
        dispatch(node, call, request, serve_##method);                                                       \
    }

DISPATCHER(heartbeat)
DISPATCHER(watch)
DISPATCHER(topology)
DISPATCHER(set)
DISPATCHER(get)
DISPATCHER(barrier)
DISPATCHER(shutdown)
DISPATCHER(leave)

#define METHOD(method, function)                                                                             \
    .name = COORDINATION_METHOD(method), .request_type = &dtf__coordination_request__descriptor,             \
    .serve = (function)

const struct server_method coordination_methods[] = {
    {.name = COORDINATION_METHOD("Connect"),
     .request_type = &dtf__connect_request__descriptor,
     .serve = on_connect,
     .needs_task = true},
    {METHOD("Heartbeat", on_heartbeat), .uncounted = true},
    {METHOD("Watch", on_watch), .uncounted = true, .patient = true},
    {METHOD("Topology", on_topology)},
    {METHOD("Set", on_set)},
    {METHOD("Get", on_get)},
    {METHOD("Barrier", on_barrier)},
    {METHOD("Shutdown", on_shutdown)},
    {METHOD("Leave", on_leave)},
    {0},
};
