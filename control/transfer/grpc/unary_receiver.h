/* Payloads over gRPC from a TensorFlow server, which has none of a C node's own methods. */
#ifndef DTF_CONTROL_TRANSFER_GRPC_UNARY_RECEIVER_H
#define DTF_CONTROL_TRANSFER_GRPC_UNARY_RECEIVER_H

#include <dtf/error.h>

struct receive;

/* With the node's lock held. If this returns DTF_OK, the receive completes later. */
dtf_code unary_fetch(struct receive *receive, dtf_error *error);

#endif
