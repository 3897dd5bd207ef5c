/* What the two ends of the fallback share. */
#ifndef DTF_CONTROL_TRANSFER_GRPC_STREAM_H
#define DTF_CONTROL_TRANSFER_GRPC_STREAM_H

#include "base/macros.h"
#include "control/node/node.h"
#include "control/rpc/server.h"
#include "control/transfer/grpc/pacer.h"

/* A payload up to this size follows its header. So does a file. Any other gets a ticket, and is read in
 * chunks. */
#define MAX_INLINE_PAYLOAD (256 * KIB)
#define CHUNK_SIZE (256 * KIB)

struct fallback {
    struct pacer pacer;
    /* Only the RPC thread uses the rest. */
    struct table deliveries; /* By ticket. */
    uint64_t tickets_issued;
    struct table lanes; /* By address. */
};

extern const struct server_method fallback_methods[];

/* Once the client has stopped. */
void lanes_free(struct table *lanes);

#endif
