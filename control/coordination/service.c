/* The methods of /dtf.Coordination/. */
#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/session.h"
#include "control/rpc/message.h"

#include <inttypes.h>
#include <stdlib.h>

void answer_plainly(struct parked *parked)
{
    static const Dtf__CoordinationReply empty = DTF__COORDINATION_REPLY__INIT;
    parked_answer(parked, &empty.base);
}

dtf_code reply_pack(const Dtf__CoordinationReply *reply, grpc_slice *packed, dtf_error *error)
{
    size_t size = protobuf_c_message_get_packed_size(&reply->base);
    uint8_t *data = malloc(MAX(size, 1));
    if (!data)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    protobuf_c_message_pack(&reply->base, data);
    *packed = grpc_slice_new(data, size, free);
    return DTF_OK;
}

/* NULL if memory ran out, and the call is then finished. */
static struct member_call *take_call(struct coordination *part, struct server_call *served, dtf_bytes name)
{
    struct member_call *call = parked_create(&part->scheduler, served, sizeof *call + name.size);
    if (call) {
        call->part = part;
        call->name = (dtf_bytes){name.size > 0 ? memcpy(call + 1, name.data, name.size) : "", name.size};
    }
    return call;
}

static dtf_code check_running(const struct coordination *part, dtf_error *error)
{
    if (part->stopped)
        return error_set(error, DTF_UNAVAILABLE, "the coordinator %s has stopped", part->self->name);
    return DTF_OK;
}

static void on_connect(void *context, struct server_call *served, void *request)
{
    struct coordination *part = parts_of(context)->coordination;
    struct member_call *call = take_call(part, served, (dtf_bytes){0});
    if (!call)
        return;
    dtf_error error;
    pthread_mutex_lock(&part->lock);
    if (check_running(part, &error) != DTF_OK ||
        scheduler_start(&part->scheduler, COORDINATION_THREAD, &error) != DTF_OK ||
        serve_connect(call, request, &error) != DTF_OK)
        parked_refuse(&call->parked, &error);
    pthread_mutex_unlock(&part->lock);
}

static dtf_code admit(struct member_call *call, const Dtf__CoordinationRequest *request, serve_fn *serve,
                      dtf_error *error)
{
    const struct coordination *coordination = call->part;
    struct session *session = coordination->session;
    if (request->session != 0 && request->session == coordination->ended_id) {
        session_answer_ended(&call->parked);
        return DTF_OK;
    }
    dtf_code code = check_running(call->part, error);
    if (code != DTF_OK)
        return code;
    if (!session || session->phase == SESSION_FORMING || session->id != request->session)
        return error_set(error, DTF_ABORTED,
                         "session %016" PRIx64 " is stale: it has ended, or the coordinator %s has restarted",
                         request->session, call->part->self->name);
    if ((code = roster_check_rank(&session->roster, request->rank, error)) != DTF_OK)
        return code;
    call->session = session;
    call->rank = request->rank;
    return serve(call, request, error);
}

static void dispatch(struct coordination *part, struct server_call *served,
                     const Dtf__CoordinationRequest *request, serve_fn *serve)
{
    struct member_call *call = take_call(part, served, message_view(request->name));
    if (!call)
        return;
    dtf_error error;
    pthread_mutex_lock(&part->lock);
    if (admit(call, request, serve, &error) != DTF_OK)
        parked_refuse(&call->parked, &error);
    pthread_mutex_unlock(&part->lock);
}

#define DISPATCHER(method)                                                                                   \
    static void on_##method(void *node, struct server_call *served, void *request)                           \
    {                                                                                                        \
        dispatch(parts_of(node)->coordination, served, request, serve_##method);                             \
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
     .needs_task = true,
     .only_from_task = true},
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
