#include "host/tensor_wire.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/macros.h"

#include <inttypes.h>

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

static inline unsigned fields_present(const struct tensor_key *key)
{
    return (key->request_id ? HAS_REQUEST_ID : 0) | (key->incarnation ? HAS_INCARNATION : 0) |
           (key->offset || key->length ? HAS_RANGE : 0) | (key->device.size ? HAS_DEVICE : 0) |
           (key->frame || key->iteration ? HAS_FRAME : 0);
}

/* Without the bytes of the device and the name. */
static inline size_t fixed_size(unsigned present)
{
    if (!present)
        return KEY_HEADER_SIZE;
    return KEY_HEADER_SIZE + (present & HAS_REQUEST_ID ? 8 : 0) + (present & HAS_INCARNATION ? 8 : 0) +
           (present & HAS_RANGE ? 16 : 0) + (present & HAS_FRAME ? 16 : 0) + (present & HAS_DEVICE ? 2 : 0);
}

size_t tensor_key_size(const struct tensor_key *key)
{
    return fixed_size(fields_present(key)) + key->device.size + key->name.size;
}

static void store_optional_fields(uint8_t **at, unsigned present, const struct tensor_key *key)
{
    if (present & HAS_REQUEST_ID)
        store_u64(at, (uint64_t)key->request_id);
    if (present & HAS_INCARNATION)
        store_u64(at, key->incarnation);
    if (present & HAS_RANGE) {
        store_u64(at, key->offset);
        store_u64(at, key->length);
    }
    if (present & HAS_FRAME) {
        store_u64(at, key->frame);
        store_u64(at, (uint64_t)key->iteration);
    }
    if (present & HAS_DEVICE) {
        store_u16(at, (uint16_t)key->device.size);
        store_bytes(at, key->device.data, key->device.size);
    }
}

size_t tensor_key_encode(const struct tensor_key *key, void *data, size_t capacity)
{
    unsigned present = fields_present(key);
    size_t size = fixed_size(present) + key->device.size + key->name.size;
    if (size > MIN(capacity, DTF_PLUGIN_MAX_KEY))
        return 0;
    uint8_t *at = data;
    store_u8(&at, TENSOR_WIRE_VERSION);
    store_u8(&at, (uint8_t)key->kind);
    store_u8(&at, (uint8_t)key->flags);
    store_u8(&at, (uint8_t)present);
    store_u64(&at, (uint64_t)key->step);
    if (present)
        store_optional_fields(&at, present, key);
    store_bytes(&at, key->name.data, key->name.size);
    return size;
}

static dtf_code other_version(dtf_error *error, dtf_code code, const char *what, unsigned version)
{
    return error_set(error, code,
                     "read a tensor's %s: the peer writes version %u and this node reads version %d; run the "
                     "same release of dtf on both",
                     what, version, TENSOR_WIRE_VERSION);
}

static void read_optional_fields(struct reader *reader, unsigned present, struct tensor_key *key)
{
    if (present & HAS_REQUEST_ID)
        key->request_id = (int64_t)read_u64(reader);
    if (present & HAS_INCARNATION)
        key->incarnation = read_u64(reader);
    if (present & HAS_RANGE) {
        key->offset = read_u64(reader);
        key->length = read_u64(reader);
    }
    if (present & HAS_FRAME) {
        key->frame = read_u64(reader);
        key->iteration = (int64_t)read_u64(reader);
    }
    if (present & HAS_DEVICE) {
        key->device.size = read_u16(reader);
        key->device.data = read_span(reader, key->device.size);
    }
}

static dtf_code bad_key(dtf_error *error, size_t size, const char *fault)
{
    return error_set(error, DTF_INVALID_ARGUMENT, "read a tensor's key of %zu bytes: %s", size, fault);
}

dtf_code tensor_key_decode(dtf_bytes bytes, struct tensor_key *key, dtf_error *error)
{
    const uint8_t *at = bytes.data;
    unsigned version = bytes.size > 0 ? load_u8(&at) : TENSOR_WIRE_VERSION;
    if (version != TENSOR_WIRE_VERSION)
        return other_version(error, DTF_INVALID_ARGUMENT, "key", version);
    if (bytes.size < KEY_HEADER_SIZE)
        return bad_key(error, bytes.size, "it is truncated");

    unsigned kind = load_u8(&at);
    key->kind = (enum tensor_key_kind)kind;
    key->flags = load_u8(&at);
    unsigned present = load_u8(&at);
    key->step = (int64_t)load_u64(&at);
    key->request_id = key->iteration = 0;
    key->incarnation = key->offset = key->length = key->frame = 0;
    key->device = (dtf_bytes){NULL, 0};
    struct reader rest = reader_of(at, bytes.size - KEY_HEADER_SIZE);
    if (present)
        read_optional_fields(&rest, present, key);
    key->name = (dtf_bytes){rest.at, rest.left};

    if (rest.failed)
        return bad_key(error, bytes.size, "it is truncated");
    if (bytes.size > DTF_PLUGIN_MAX_KEY)
        return bad_key(error, bytes.size, "it is too long");
    if (kind != TENSOR_KEY_RECV_TENSOR && kind != TENSOR_KEY_RECV_BUF)
        return bad_key(error, bytes.size, "its kind is unknown");
    if ((key->flags & ~(unsigned)KEY_FLAGS) || (present & ~(unsigned)HAS_ALL))
        return bad_key(error, bytes.size, "it has an unknown flag");
    if (key->length > UINT64_MAX - key->offset)
        return bad_key(error, bytes.size, "its byte range overflows");
    return DTF_OK;
}

dtf_code tensor_key_check_range(uint64_t offset, uint64_t length, uint64_t size, dtf_error *error)
{
    if (offset <= size && length <= size - offset)
        return DTF_OK;
    return error_set(error, DTF_OUT_OF_RANGE,
                     "%" PRIu64 " bytes at offset %" PRIu64 " lie outside the tensor, which has %" PRIu64,
                     length, offset, size);
}

size_t tensor_metadata_encode(const struct tensor_metadata *metadata, void *data, size_t capacity)
{
    uint32_t rank = metadata->rank;
    if (rank > DTF_MAX_RANK || TENSOR_METADATA_SIZE(rank) > capacity)
        return 0;
    uint8_t *at = data;
    store_u8(&at, TENSOR_WIRE_VERSION);
    store_u8(&at, (uint8_t)metadata->flags);
    store_u8(&at, (uint8_t)rank);
    store_u8(&at, 0);
    store_u32(&at, metadata->dtype);
    for (uint32_t i = 0; i < rank; i++)
        store_u64(&at, (uint64_t)metadata->dims[i]);
    return TENSOR_METADATA_SIZE(rank);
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
        fault = "its size does not match its rank";
    else if (reserved || (metadata->flags & ~(unsigned)METADATA_FLAGS))
        fault = "it has an unknown flag";
    else if (!read_dims(&reader, metadata->rank, dims))
        fault = "its shape is negative or overflows";
    if (fault)
        return error_set(error, DTF_INTERNAL, "read a tensor's metadata of %zu bytes: %s", bytes.size, fault);
    return DTF_OK;
}
