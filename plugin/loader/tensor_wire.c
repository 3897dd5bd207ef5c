#include "plugin/loader/tensor_wire.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/macros.h"

#define KEY_HEADER_SIZE 12
#define KEY_FLAGS (TENSOR_KEY_PUBLISHED_ONLY | TENSOR_KEY_FULL_NAME)
#define METADATA_FLAGS (TENSOR_METADATA_DEAD | TENSOR_METADATA_PROTO | TENSOR_METADATA_STATUS)

_Static_assert(TENSOR_METADATA_MAX_SIZE <= DTF_PLUGIN_MAX_METADATA, "every shape must fit a plugin's reply");

enum {
    HAS_REQUEST_ID = 1,
    HAS_INCARNATION = 2,
    HAS_RANGE = 4,
    HAS_DEVICE = 8,
    HAS_FRAME = 16,
    HAS_ALL = 31
};

static unsigned fields_present(const struct tensor_key *key)
{
    return (key->request_id ? HAS_REQUEST_ID : 0) | (key->incarnation ? HAS_INCARNATION : 0) |
           (key->offset || key->length ? HAS_RANGE : 0) | (key->device.size ? HAS_DEVICE : 0) |
           (key->frame || key->iteration ? HAS_FRAME : 0);
}

size_t tensor_key_size(const struct tensor_key *key)
{
    unsigned present = fields_present(key);
    return KEY_HEADER_SIZE + (present & HAS_REQUEST_ID ? 8 : 0) + (present & HAS_INCARNATION ? 8 : 0) +
           (present & HAS_RANGE ? 16 : 0) + (present & HAS_FRAME ? 16 : 0) +
           (present & HAS_DEVICE ? 2 + key->device.size : 0) + key->name.size;
}

size_t tensor_key_encode(const struct tensor_key *key, void *data, size_t capacity)
{
    capacity = MIN(capacity, DTF_PLUGIN_MAX_KEY);
    struct writer writer = writer_of(data, capacity);
    unsigned present = fields_present(key);
    write_u8(&writer, TENSOR_WIRE_VERSION);
    write_u8(&writer, (uint8_t)key->kind);
    write_u8(&writer, (uint8_t)key->flags);
    write_u8(&writer, (uint8_t)present);
    write_u64(&writer, (uint64_t)key->step);
    if (present & HAS_REQUEST_ID)
        write_u64(&writer, (uint64_t)key->request_id);
    if (present & HAS_INCARNATION)
        write_u64(&writer, key->incarnation);
    if (present & HAS_RANGE) {
        write_u64(&writer, key->offset);
        write_u64(&writer, key->length);
    }
    if (present & HAS_FRAME) {
        write_u64(&writer, key->frame);
        write_u64(&writer, (uint64_t)key->iteration);
    }
    if (present & HAS_DEVICE) {
        write_u16(&writer, (uint16_t)key->device.size);
        write_bytes(&writer, key->device.data, key->device.size);
    }
    write_bytes(&writer, key->name.data, key->name.size);
    return writer.failed ? 0 : capacity - writer.left;
}

static dtf_code other_version(dtf_error *error, dtf_code code, const char *what, unsigned version)
{
    return error_set(error, code,
                     "read a tensor's %s: the peer writes version %u and this node reads version %d; run the "
                     "same release of dtf on both",
                     what, version, TENSOR_WIRE_VERSION);
}

dtf_code tensor_key_decode(dtf_bytes bytes, struct tensor_key *key, dtf_error *error)
{
    struct reader reader = reader_of(bytes.data, bytes.size);
    unsigned version = read_u8(&reader);
    if (!reader.failed && version != TENSOR_WIRE_VERSION)
        return other_version(error, DTF_INVALID_ARGUMENT, "key", version);

    unsigned kind = read_u8(&reader);
    *key = (struct tensor_key){.kind = (enum tensor_key_kind)kind, .flags = read_u8(&reader)};
    unsigned present = read_u8(&reader);
    key->step = (int64_t)read_u64(&reader);
    if (present & HAS_REQUEST_ID)
        key->request_id = (int64_t)read_u64(&reader);
    if (present & HAS_INCARNATION)
        key->incarnation = read_u64(&reader);
    if (present & HAS_RANGE) {
        key->offset = read_u64(&reader);
        key->length = read_u64(&reader);
    }
    if (present & HAS_FRAME) {
        key->frame = read_u64(&reader);
        key->iteration = (int64_t)read_u64(&reader);
    }
    if (present & HAS_DEVICE) {
        key->device.size = read_u16(&reader);
        key->device.data = read_span(&reader, key->device.size);
    }
    key->name.size = reader.left;
    key->name.data = read_span(&reader, reader.left);

    const char *fault = NULL;
    if (reader.failed)
        fault = "it is cut short";
    else if (bytes.size > DTF_PLUGIN_MAX_KEY)
        fault = "it is too long";
    else if (kind != TENSOR_KEY_RECV_TENSOR && kind != TENSOR_KEY_RECV_BUF)
        fault = "its kind is unknown";
    else if ((key->flags & ~(unsigned)KEY_FLAGS) || (present & ~(unsigned)HAS_ALL))
        fault = "it has an unknown flag";
    else if (key->length > UINT64_MAX - key->offset)
        fault = "its byte range overflows";
    if (fault)
        return error_set(error, DTF_INVALID_ARGUMENT, "read a tensor's key of %zu bytes: %s", bytes.size,
                         fault);
    return DTF_OK;
}

size_t tensor_metadata_encode(const struct tensor_metadata *metadata, void *data, size_t capacity)
{
    if (metadata->rank > DTF_MAX_RANK)
        return 0;
    struct writer writer = writer_of(data, capacity);
    write_u8(&writer, TENSOR_WIRE_VERSION);
    write_u8(&writer, (uint8_t)metadata->flags);
    write_u8(&writer, (uint8_t)metadata->rank);
    write_u8(&writer, 0);
    write_u32(&writer, metadata->dtype);
    for (uint32_t i = 0; i < metadata->rank; i++)
        write_u64(&writer, (uint64_t)metadata->dims[i]);
    return writer.failed ? 0 : capacity - writer.left;
}

static bool read_dims(struct reader *reader, uint32_t rank, int64_t *dims)
{
    int64_t elements = 1;
    bool overflow = false;
    bool empty = false;
    for (uint32_t i = 0; i < rank; i++) {
        dims[i] = (int64_t)read_u64(reader);
        if (dims[i] < 0)
            return false;
        empty |= dims[i] == 0;
        overflow |= __builtin_mul_overflow(elements, dims[i], &elements);
    }
    return empty || !overflow;
}

dtf_code tensor_metadata_decode(dtf_bytes bytes, struct tensor_metadata *metadata, int64_t dims[DTF_MAX_RANK],
                                dtf_error *error)
{
    struct reader reader = reader_of(bytes.data, bytes.size);
    unsigned version = read_u8(&reader);
    if (!reader.failed && version != TENSOR_WIRE_VERSION)
        return other_version(error, DTF_INTERNAL, "metadata", version);

    metadata->flags = read_u8(&reader);
    metadata->rank = read_u8(&reader);
    unsigned reserved = read_u8(&reader);
    metadata->dtype = read_u32(&reader);
    metadata->dims = dims;

    const char *fault = NULL;
    if (metadata->rank > DTF_MAX_RANK)
        fault = "its rank is too high";
    else if (bytes.size != TENSOR_METADATA_SIZE(metadata->rank))
        fault = "its size does not fit its rank";
    else if (reserved || (metadata->flags & ~(unsigned)METADATA_FLAGS))
        fault = "it has an unknown flag";
    else if (!read_dims(&reader, metadata->rank, dims))
        fault = "its shape is negative or overflows";
    if (fault)
        return error_set(error, DTF_INTERNAL, "read a tensor's metadata of %zu bytes: %s", bytes.size, fault);
    return DTF_OK;
}
