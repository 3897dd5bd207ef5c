/* What both hosts put in a plugin's opaque keys and metadata. Little-endian; nothing here allocates.
 *
 *   key       u8 version, u8 kind, u8 flags, u8 present, i64 step,
 *             then, each only if its bit of `present` is set: i64 request id | u64 incarnation |
 *             u64 offset, u64 length | u64 frame, i64 iteration | u16 size, source device;
 *             then the name, to the end
 *   metadata  u8 version, u8 flags, u8 rank, u8 zero, u32 dtype, i64 dims[rank]
 *
 * Equal values encode to equal bytes, since a plugin compares the metadata that a fetch expects bytewise. */
#ifndef DTF_HOST_TENSOR_WIRE_H
#define DTF_HOST_TENSOR_WIRE_H

#include <dtf/plugin.h>
#include <dtf/tensor.h>

/* The handshake is a RecvTensor call with this rendezvous key, and an Any of this type in transport_options
 * both ways. The key does not parse, so a stock TensorFlow answers INVALID_ARGUMENT instead of waiting. */
#define HANDSHAKE_KEY "dtf.handshake"
#define HANDSHAKE_TYPE_URL "type.googleapis.com/dtf.Handshake"
/* A session's lifeline is the same call with this key. */
#define LIFELINE_KEY "dtf.lifeline"

/* A TensorFlow server is asked for its statistics in the same way. The reply's Any holds their JSON. */
#define STATS_KEY "dtf.stats"
#define STATS_TYPE_URL "type.googleapis.com/dtf.Stats"

#define TENSOR_WIRE_VERSION 1

enum tensor_key_kind {
    TENSOR_KEY_RECV_TENSOR = 1,
    TENSOR_KEY_RECV_BUF = 2
};

enum tensor_key_flag {
    TENSOR_KEY_PUBLISHED_ONLY = 1,
    /* The name is a whole TensorFlow rendezvous or buffer key. Without this it is a bare name, which a C node
     * sends to the task at the other end of the session. */
    TENSOR_KEY_FULL_NAME = 2
};

/* Strings are not NUL-terminated. Fields that are zero or empty are left out on the wire. */
struct tensor_key {
    enum tensor_key_kind kind;
    unsigned flags; /* tensor_key_flag bits */
    int64_t step;
    int64_t request_id;
    uint64_t incarnation; /* Of the source device. */
    uint64_t offset;      /* A byte range, if `length` is above 0. */
    uint64_t length;
    uint64_t frame; /* Only for a bare name; a full name contains these two. */
    int64_t iteration;
    dtf_bytes device; /* The source device, for a full name that is a buffer key. */
    dtf_bytes name;
};

/* The largest size of a key, not counting its device and name. */
#define TENSOR_KEY_MAX_OVERHEAD 62

size_t tensor_key_size(const struct tensor_key *key);

/* Returns the size, or 0 if it is above `capacity` or DTF_PLUGIN_MAX_KEY. */
size_t tensor_key_encode(const struct tensor_key *key, void *data, size_t capacity);

/* The strings point into `bytes`. offset + length does not overflow. Fails with DTF_INVALID_ARGUMENT. */
dtf_code tensor_key_decode(dtf_bytes bytes, struct tensor_key *key, dtf_error *error);

/* Whether a key's range lies within a tensor of `size` bytes. Fails with DTF_OUT_OF_RANGE. */
dtf_code tensor_key_check_range(uint64_t offset, uint64_t length, uint64_t size, dtf_error *error);

enum tensor_metadata_flag {
    TENSOR_METADATA_DEAD = 1,
    TENSOR_METADATA_PROTO = 2, /* The payload is a TensorProto's tensor_content. */
    TENSOR_METADATA_STATUS = 4 /* The payload is a serialised error status. */
};

struct tensor_metadata {
    uint32_t dtype; /* A dtf_dtype, or any other DataType of TensorFlow's. */
    unsigned flags; /* tensor_metadata_flag bits */
    uint32_t rank;
    const int64_t *dims;
};

#define TENSOR_METADATA_SIZE(rank) (8 + 8 * (size_t)(rank))
#define TENSOR_METADATA_MAX_SIZE TENSOR_METADATA_SIZE(DTF_MAX_RANK)

/* Returns the size, or 0 if it is above `capacity` or the rank is above DTF_MAX_RANK. */
size_t tensor_metadata_encode(const struct tensor_metadata *metadata, void *data, size_t capacity);

/* metadata->dims is set to `dims`. No dimension is negative, and their product fits an int64_t. Whether dtype
 * and shape fit the payload's size is the caller's to check. Fails with DTF_INTERNAL, as any reply that does
 * not parse. */
dtf_code tensor_metadata_decode(dtf_bytes bytes, struct tensor_metadata *metadata, int64_t dims[DTF_MAX_RANK],
                                dtf_error *error);

#endif
