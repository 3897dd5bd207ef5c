/* The responses of RecvTensor and RecvBuf, laid out with the payload last, so that it is copied only once. */
#ifndef DTF_CONTROL_TRANSFER_GRPC_UNARY_RESPONSE_H
#define DTF_CONTROL_TRANSFER_GRPC_UNARY_RESPONSE_H

#include "control/transfer/rendezvous.h"

#include <grpc/byte_buffer.h>

/* Writes all of the response to a request that has its tensor, but for the payload, which goes to `*content`.
 */
dtf_code response_create(const struct request *request, grpc_byte_buffer **response, uint8_t **content,
                         dtf_error *error);

#endif
