/* What a connected member asks of its coordinator: the topology, the store and barriers. */
#include "base/error.h"
#include "base/fork.h"
#include "control/coordination/devices.h"
#include "control/coordination/member.h"
#include "control/coordination/store.h"
#include "control/peers/device.h"
#include "control/rpc/message.h"

#include <stdlib.h>

_Static_assert(DTF_MAX_BARRIERS <= 32, "busy_slots has a bit for each");
_Static_assert(DEVICE_NAME_SIZE <= DTF_MAX_DEVICE_NAME, "a node's own device can be given");

/* Without the lock. Completes `request`, which is the question's. */
static dtf_code ask(dtf_member *member, Dtf__CoordinationRequest *request, struct question *question,
                    dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("ask the coordinator", error);
    struct coordination *part = member->part;
    pthread_mutex_lock(&part->lock);
    dtf_code code = member_enter(member, DTF_MEMBER_CONNECTED, error);
    if (code == DTF_OK) {
        request->session = member->session;
        request->rank = member->rank;
        question->request = &request->base;
        code = member_ask(member, question, error);
        member_exit(member);
    }
    pthread_mutex_unlock(&part->lock);
    return code;
}

static dtf_code explain(dtf_code code, const char *operation, const char *name, const dtf_error *cause,
                        dtf_error *error)
{
    if (code != DTF_OK)
        error_format(error, code, "%s \"%.*s\": %s", operation, MAX_NAME_IN_MESSAGE, name, cause->message);
    return code;
}

struct topology_reader {
    const dtf_member *member;
    dtf_topology **topology;
};

static dtf_code read_topology(void *context, const Dtf__CoordinationReply *reply, dtf_error *error)
{
    struct topology_reader *reader = context;
    return devices_decode(reply, &reader->member->roster, reader->topology, error);
}

dtf_code dtf_member_topology(dtf_member *member, const dtf_local_device *devices, size_t count,
                             uint64_t timeout_ms, dtf_topology **topology, dtf_error *error)
{
    if (!member || !topology)
        return error_set(error, DTF_INVALID_ARGUMENT, "get the topology: the member or the result is NULL");
    dtf_local_device own = {member->part->self->device, DEVICE_TYPE};
    Dtf__CoordinationRequest request = DTF__COORDINATION_REQUEST__INIT;
    struct question question = {.method = COORDINATION_METHOD("Topology"),
                                .timeout_ms = timeout_ms,
                                .timeout_field = &request.timeout_ms,
                                .grace_ms = ANSWER_GRACE_MS,
                                .read = read_topology,
                                .context = &(struct topology_reader){member, topology}};
    dtf_error cause;
    dtf_code code = devices_encode(devices ? devices : &own, devices ? count : 1, &request.value, &cause);
    if (code == DTF_OK)
        code = ask(member, &request, &question, &cause);
    free(request.value.data);
    return code == DTF_OK ? DTF_OK : error_set(error, code, "get the topology: %s", cause.message);
}

dtf_code dtf_member_set(dtf_member *member, const char *key, const void *value, size_t size, dtf_error *error)
{
    if (!member || !key || (!value && size > 0))
        return error_set(error, DTF_INVALID_ARGUMENT, "set: the member, the key or the value is NULL");
    Dtf__CoordinationRequest request = DTF__COORDINATION_REQUEST__INIT;
    request.name = message_text(key);
    request.value = message_bytes(value, size);
    dtf_error cause;
    dtf_code code = store_check("key", request.name.len, size, &cause);
    if (code == DTF_OK)
        code = ask(member, &request, &(struct question){.method = COORDINATION_METHOD("Set")}, &cause);
    return explain(code, "set", key, &cause, error);
}

static dtf_code read_value(void *context, const Dtf__CoordinationReply *reply, dtf_error *error)
{
    ProtobufCBinaryData *value = context;
    *value = (ProtobufCBinaryData){reply->value.len, malloc(reply->value.len + 1)};
    if (!value->data)
        return error_no_memory(error);
    if (value->len > 0)
        memcpy(value->data, reply->value.data, value->len);
    value->data[value->len] = '\0';
    return DTF_OK;
}

dtf_code dtf_member_get(dtf_member *member, const char *key, uint64_t timeout_ms, void **value, size_t *size,
                        dtf_error *error)
{
    if (!member || !key || !value)
        return error_set(error, DTF_INVALID_ARGUMENT, "get: the member, the key or the result is NULL");
    Dtf__CoordinationRequest request = DTF__COORDINATION_REQUEST__INIT;
    request.name = message_text(key);
    ProtobufCBinaryData got = {0};
    struct question question = {.method = COORDINATION_METHOD("Get"),
                                .timeout_ms = timeout_ms,
                                .timeout_field = &request.timeout_ms,
                                .grace_ms = ANSWER_GRACE_MS,
                                .read = read_value,
                                .context = &got};
    dtf_error cause;
    dtf_code code = store_check("key", request.name.len, 0, &cause);
    if (code == DTF_OK)
        code = ask(member, &request, &question, &cause);
    if (code == DTF_OK)
        *value = got.data;
    if (code == DTF_OK && size)
        *size = got.len;
    return explain(code, "get", key, &cause, error);
}

/* For a user of the member. */
static dtf_code wait_in_slot(dtf_member *member, const char *name, uint64_t timeout_ms, dtf_error *error)
{
    Dtf__CoordinationRequest request = member_request(member);
    while (request.slot < DTF_MAX_BARRIERS && member->busy_slots >> request.slot & 1)
        request.slot++;
    if (request.slot == DTF_MAX_BARRIERS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "%s waits at %d barriers, which is its limit",
                         member->part->self->name, DTF_MAX_BARRIERS);
    request.name = message_text(name);
    request.serial = ++member->arrivals;
    struct question question = {.method = COORDINATION_METHOD("Barrier"),
                                .request = &request.base,
                                .timeout_ms = timeout_ms,
                                .timeout_field = &request.timeout_ms,
                                .grace_ms = ANSWER_GRACE_MS};
    member->busy_slots |= UINT32_C(1) << request.slot;
    dtf_code code = member_ask(member, &question, error);
    member->busy_slots &= ~(UINT32_C(1) << request.slot);
    return code;
}

dtf_code dtf_member_barrier(dtf_member *member, const char *name, uint64_t timeout_ms, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("barrier", error);
    if (!member || !name)
        return error_set(error, DTF_INVALID_ARGUMENT, "barrier: the member or the name is NULL");
    struct coordination *part = member->part;
    dtf_error cause;
    dtf_code code = store_check("name", strlen(name), 0, &cause);
    pthread_mutex_lock(&part->lock);
    if (code == DTF_OK && (code = member_enter(member, DTF_MEMBER_CONNECTED, &cause)) == DTF_OK) {
        code = wait_in_slot(member, name, timeout_ms, &cause);
        member_exit(member);
    }
    pthread_mutex_unlock(&part->lock);
    return explain(code, "barrier", name, &cause, error);
}
