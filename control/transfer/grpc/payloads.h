/* Payloads over gRPC, for a peer with which no plugin works. */
#ifndef DTF_CONTROL_TRANSFER_GRPC_PAYLOADS_H
#define DTF_CONTROL_TRANSFER_GRPC_PAYLOADS_H

#include "control/node/node.h"

#define METHOD_FETCH "/dtf.Node/Fetch"
#define METHOD_READ_CHUNKS "/dtf.Node/ReadChunks"

struct receive;

/* With the node's lock held. If this returns DTF_OK, the receive completes later. */
dtf_code fallback_fetch(struct receive *receive, dtf_error *error);

/* Fails if the config forbids payloads over gRPC. */
dtf_code fallback_check_allowed(const dtf_node *node, dtf_error *error);

#endif
