/* Many exchanges of a request and a reply, in order, on one call that has one read and one write outstanding.
 * When the call dies, every exchange on it fails with its status, and the next send opens another. See rpc.h
 * for the threads, and server_call_answer for the other end. */
#ifndef DTF_CONTROL_RPC_STREAM_H
#define DTF_CONTROL_RPC_STREAM_H

#include "control/rpc/client.h"

#define STREAM_MAX_EXCHANGES (1u << 20)

struct stream;

/* `reply` is NULL with an error, which gives the cause only. Both are valid until this returns. */
typedef void (*stream_reply_fn)(void *context, const dtf_error *error, grpc_byte_buffer *reply);

/* Copies the target, and connects to nothing yet. NULL if memory ran out. */
struct stream *stream_create(struct client *client, const struct client_target *target);

/* After client_stop. */
void stream_destroy(struct stream *stream);

/* If this returns DTF_OK, `done` runs exactly once. */
dtf_code stream_send(struct stream *stream, const ProtobufCMessage *request, stream_reply_fn done,
                     void *context, dtf_error *error);

/* Fails the exchanges that have no reply yet with DTF_CANCELLED. Later ones are not affected. */
void stream_cancel(struct stream *stream);

#endif
