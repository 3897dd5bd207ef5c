#include "control/coordination/devices.h"

#include "base/error.h"
#include "base/macros.h"

#include <inttypes.h>
#include <stdlib.h>

static dtf_code check_device(size_t index, size_t name_size, size_t type_size, dtf_error *error)
{
    if (name_size == 0 || name_size > DTF_MAX_DEVICE_NAME || type_size == 0 ||
        type_size > DTF_MAX_DEVICE_TYPE)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "device %zu needs a name of 1 to %d bytes and a type of 1 to %d", index,
                         DTF_MAX_DEVICE_NAME, DTF_MAX_DEVICE_TYPE);
    return DTF_OK;
}

static dtf_code check_count(size_t count, uint32_t limit, dtf_error *error)
{
    if (count > limit)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "there are more than %" PRIu32 " devices, which is the limit", limit);
    return DTF_OK;
}

dtf_code devices_encode(const dtf_local_device *devices, size_t count, ProtobufCBinaryData *list,
                        dtf_error *error)
{
    size_t size = 0;
    dtf_code code = check_count(count, DTF_MAX_LOCAL_DEVICES, error);
    for (size_t i = 0; i < count && code == DTF_OK; i++) {
        size_t name_size = devices[i].name ? strlen(devices[i].name) : 0;
        size_t type_size = devices[i].type ? strlen(devices[i].type) : 0;
        code = check_device(i, name_size, type_size, error);
        size += name_size + 1 + type_size + 1;
    }
    if (code != DTF_OK)
        return code;
    char *at = malloc(MAX(size, 1));
    if (!at)
        return error_no_memory(error);
    *list = (ProtobufCBinaryData){size, (uint8_t *)at};
    for (size_t i = 0; i < count; i++)
        at = stpcpy(stpcpy(at, devices[i].name) + 1, devices[i].type) + 1;
    return DTF_OK;
}

/* Gives its length, or 0 if no whole string is left. */
static size_t take_string(ProtobufCBinaryData *rest)
{
    uint8_t *end = rest->len > 0 ? memchr(rest->data, '\0', rest->len) : NULL;
    if (!end)
        return 0;
    size_t length = (size_t)(end - rest->data);
    *rest = (ProtobufCBinaryData){rest->len - length - 1, end + 1};
    return length;
}

dtf_code devices_count(ProtobufCBinaryData list, uint32_t limit, uint32_t *count, dtf_error *error)
{
    dtf_code code = DTF_OK;
    for (*count = 0; list.len > 0 && code == DTF_OK;) {
        size_t name_size = take_string(&list);
        code = check_device(*count, name_size, take_string(&list), error);
        if (code == DTF_OK)
            code = check_count(++*count, limit, error);
    }
    return code;
}

dtf_code devices_decode(const Dtf__CoordinationReply *reply, const struct roster *roster,
                        dtf_topology **decoded, dtf_error *error)
{
    uint64_t claimed = 0;
    for (size_t rank = 0; rank < reply->n_device_counts; rank++)
        claimed += reply->device_counts[rank];
    uint32_t count;
    if (devices_count(reply->value, DTF_MAX_GLOBAL_DEVICES, &count, NULL) != DTF_OK || count != claimed ||
        reply->n_device_counts != roster->count)
        return error_set(error, DTF_INTERNAL, "the coordinator's reply is not a topology");

    size_t text_size = reply->value.len;
    for (uint32_t rank = 0; rank < roster->count; rank++)
        text_size += strlen(roster->names[rank]) + 1;
    dtf_topology *topology = malloc(sizeof *topology + count * sizeof(dtf_global_device) + text_size);
    if (!topology)
        return error_no_memory(error);
    dtf_global_device *devices = (dtf_global_device *)(topology + 1);
    *topology = (dtf_topology){count, devices};
    char *name = (char *)(devices + count);
    char *task = count > 0 ? mempcpy(name, reply->value.data, reply->value.len) : name;
    for (uint32_t rank = 0, id = 0; rank < roster->count; rank++) {
        for (uint32_t local = 0; local < reply->device_counts[rank]; local++, id++) {
            char *type = name + strlen(name) + 1;
            devices[id] = (dtf_global_device){task, name, type, local, id};
            name = type + strlen(type) + 1;
        }
        task = stpcpy(task, roster->names[rank]) + 1;
    }
    *decoded = topology;
    return DTF_OK;
}
