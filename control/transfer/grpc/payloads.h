/* Payloads over gRPC, for a peer with which no plugin works. There are three paths:
 *
 *   stream_*.c         between C nodes
 *   unary_receiver.c   from TensorFlow with the adapter, piece by piece
 *   unary_sender.c     to TensorFlow, in one message */
#ifndef DTF_CONTROL_TRANSFER_GRPC_PAYLOADS_H
#define DTF_CONTROL_TRANSFER_GRPC_PAYLOADS_H

#include "control/transfer/receive.h"

#include <grpc/byte_buffer.h>

/* With the lock held. If this returns DTF_OK, the receive completes later. The first turns to the second if
 * the peer is TensorFlow. */
dtf_code stream_fetch(struct receive *receive, dtf_error *error);
dtf_code unary_fetch(struct receive *receive, dtf_error *error);

/* Fails if the config forbids payloads over gRPC. */
static inline dtf_code fallback_check_allowed(const struct transfer *transfer, dtf_error *error)
{
    if (router_allows_grpc(transfer->router))
        return DTF_OK;
    return error_set(error, DTF_FAILED_PRECONDITION,
                     "%s sends no payloads over gRPC, because its \"fallback\" is false; give both nodes a "
                     "transport that works between them",
                     transfer->self->name);
}

/* Writes the response to a request that has its tensor, except the payload, which goes to `*content`. */
dtf_code response_create(const struct request *request, grpc_byte_buffer **response, uint8_t **content,
                         dtf_error *error);

#endif
