/* How the coordinator gathers the members' devices. */
#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/devices.h"
#include "control/coordination/session.h"
#include "control/rpc/message.h"

#include <stdlib.h>

static void release(struct held *held)
{
    seat_of(held)->topology = NULL;
}

static bool is_missing(const void *session, uint32_t rank)
{
    return !((const struct session *)session)->seats[rank].has_devices;
}

static void expire(struct held *held)
{
    char list[ROSTER_LIST_SIZE];
    roster_list(&held->session->roster, is_missing, held->session, list);
    dtf_error error;
    error_format(&error, DTF_DEADLINE_EXCEEDED, "timed out waiting for %s", list);
    held_refuse(held, &error);
}

static dtf_code keep_devices(struct held *held, ProtobufCBinaryData list, dtf_error *error)
{
    struct session *session = held->session;
    struct seat *seat = seat_of(held);
    if (seat->has_devices) {
        if (bytes_equal((dtf_bytes){seat->devices, seat->devices_size}, message_view(list)))
            return DTF_OK;
        return error_set(error, DTF_INVALID_ARGUMENT, "%s has given other devices in this session",
                         task_of(held));
    }
    uint32_t count;
    dtf_code code = devices_count(list, DTF_MAX_LOCAL_DEVICES, &count, error);
    if (code != DTF_OK)
        return code;
    if (session->device_count + count > DTF_MAX_GLOBAL_DEVICES)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "with those of %s there are more than %d devices, which is the limit", task_of(held),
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
        if (session->seats[rank].topology)
            held_answer_packed(session->seats[rank].topology, session->topology);
    return code;
}

dtf_code serve_topology(struct held *held, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    static const struct held_kind kind = {.release = release, .expire = expire};
    struct session *session = held->session;
    dtf_code code = keep_devices(held, request->value, error);
    if (code != DTF_OK)
        return code;
    if (session->with_devices < session->roster.count) {
        held_replace(seat_of(held)->topology);
        if ((code = held_wait(held, &session->held, &kind, request->timeout_ms, error)) == DTF_OK)
            seat_of(held)->topology = held;
        return code;
    }
    if (GRPC_SLICE_IS_EMPTY(session->topology) && (code = publish(session, error)) != DTF_OK)
        return code;
    held_answer_packed(held, session->topology);
    return DTF_OK;
}
