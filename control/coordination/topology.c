/* How the coordinator gathers the members' devices. */
#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/devices.h"
#include "control/coordination/session.h"
#include "control/rpc/message.h"

#include <stdlib.h>

static bool is_missing(const void *session, uint32_t rank)
{
    return !((const struct session *)session)->seats[rank].has_devices;
}

static void expire(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    char list[ROSTER_LIST_SIZE];
    roster_list(&call->session->roster, is_missing, call->session, list);
    dtf_error error;
    error_format(&error, DTF_DEADLINE_EXCEEDED, "timed out waiting for %s", list);
    parked_refuse(&call->parked, &error);
}

static dtf_code keep_devices(struct member_call *call, ProtobufCBinaryData list, dtf_error *error)
{
    struct session *session = call->session;
    struct seat *seat = seat_of(call);
    if (seat->has_devices) {
        if (bytes_equal((dtf_bytes){seat->devices, seat->devices_size}, message_view(list)))
            return DTF_OK;
        return error_set(error, DTF_INVALID_ARGUMENT, "%s has given other devices in this session",
                         task_of(call));
    }
    uint32_t count;
    dtf_code code = devices_count(list, DTF_MAX_LOCAL_DEVICES, &count, error);
    if (code != DTF_OK)
        return code;
    if (session->device_count + count > DTF_MAX_GLOBAL_DEVICES)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "with those of %s there are more than %d devices, which is the limit", task_of(call),
                         DTF_MAX_GLOBAL_DEVICES);
    if (!(seat->devices = malloc(MAX(list.len, 1))))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    if (list.len > 0)
        memcpy(seat->devices, list.data, list.len);
    seat->devices_size = list.len;
    seat->device_count = count;
    seat->has_devices = true;
    session->device_count += count;
    session->with_devices++;
    return DTF_OK;
}

/* Makes the one reply that all get, and answers those who wait. */
static dtf_code publish(struct session *session, dtf_error *error)
{
    uint32_t count = session->roster.count;
    Dtf__CoordinationReply reply = DTF__COORDINATION_REPLY__INIT;
    for (uint32_t rank = 0; rank < count; rank++)
        reply.value.len += session->seats[rank].devices_size;
    reply.n_device_counts = count;
    reply.device_counts = malloc(count * sizeof(uint32_t) + reply.value.len + 1);
    if (!reply.device_counts)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    uint8_t *at = reply.value.data = (uint8_t *)(reply.device_counts + count);
    for (uint32_t rank = 0; rank < count; rank++) {
        reply.device_counts[rank] = session->seats[rank].device_count;
        at = mempcpy(at, session->seats[rank].devices, session->seats[rank].devices_size);
    }
    dtf_code code = reply_pack(&reply, &session->topology, error);
    free(reply.device_counts);
    for (uint32_t rank = 0; rank < count && code == DTF_OK; rank++)
        parked_answer_packed(session->seats[rank].topology, session->topology);
    return code;
}

dtf_code serve_topology(struct member_call *call, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    struct session *session = call->session;
    dtf_code code = keep_devices(call, request->value, error);
    if (code != DTF_OK)
        return code;
    if (session->with_devices < session->roster.count) {
        struct parking how = {&seat_of(call)->topology, &session->waiting, request->timeout_ms,
                              .expire = expire};
        return parked_wait(&call->parked, &how, error);
    }
    if (GRPC_SLICE_IS_EMPTY(session->topology) && (code = publish(session, error)) != DTF_OK)
        return code;
    parked_answer_packed(&call->parked, session->topology);
    return DTF_OK;
}
