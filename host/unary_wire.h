/* How a C node fetches from a TensorFlow server over gRPC. The adapter includes this too.
 *
 * TensorFlow lets a transport answer only RecvTensor, so each piece is such a call, with a key that doesn't
 * parse and these bytes in transport_options. The piece itself is the response's tensor_content.
 *
 *   request  u64 lease, u64 position, u16 size, the receiver's task; then a plugin's key, to the end
 *   reply    u64 lease, u64 the payload's size; then a plugin's metadata, to the end
 *
 * The first request has lease 0. If more pieces follow, the reply gives a lease, under which the server keeps
 * that payload until its last piece, even if the name is published anew. */
#ifndef DTF_HOST_UNARY_WIRE_H
#define DTF_HOST_UNARY_WIRE_H

#include "base/bytes.h"

#include <dtf/plugin.h>

#define UNARY_KEY "dtf.fetch"
#define UNARY_TYPE_URL "type.googleapis.com/dtf.Fetch"
#define UNARY_MAX_PIECE ((size_t)2 << 20)
#define UNARY_REQUEST_OVERHEAD 18
#define UNARY_REPLY_OVERHEAD 16

struct unary_request {
    uint64_t lease, position;
    dtf_bytes task, key;
};

struct unary_reply {
    uint64_t lease, size;
    dtf_bytes metadata;
};

static inline void unary_request_write(struct writer *writer, const struct unary_request *request)
{
    write_u64(writer, request->lease);
    write_u64(writer, request->position);
    write_u16(writer, (uint16_t)request->task.size);
    write_bytes(writer, request->task.data, request->task.size);
    write_bytes(writer, request->key.data, request->key.size);
}

/* What the two readers give points into `bytes`. */
static inline bool unary_request_read(dtf_bytes bytes, struct unary_request *request)
{
    struct reader reader = reader_of(bytes.data, bytes.size);
    request->lease = read_u64(&reader);
    request->position = read_u64(&reader);
    request->task.size = read_u16(&reader);
    request->task.data = read_span(&reader, request->task.size);
    request->key.size = reader.left;
    request->key.data = read_span(&reader, reader.left);
    return !reader.failed;
}

static inline void unary_reply_write(struct writer *writer, const struct unary_reply *reply)
{
    write_u64(writer, reply->lease);
    write_u64(writer, reply->size);
    write_bytes(writer, reply->metadata.data, reply->metadata.size);
}

static inline bool unary_reply_read(dtf_bytes bytes, struct unary_reply *reply)
{
    struct reader reader = reader_of(bytes.data, bytes.size);
    reply->lease = read_u64(&reader);
    reply->size = read_u64(&reader);
    reply->metadata.size = reader.left;
    reply->metadata.data = read_span(&reader, reader.left);
    return !reader.failed;
}

#endif
