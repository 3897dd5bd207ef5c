/* The operation behind RecvTensor and RecvBuf, and what it offers the three paths that a payload can take: a
 * plugin, a gRPC stream, or a copy within the node. */
#ifndef DTF_CONTROL_TRANSFER_RECEIVE_H
#define DTF_CONTROL_TRANSFER_RECEIVE_H

#include "base/scheduler.h"
#include "control/transfer/peer_cache.h"
#include "control/transfer/rendezvous.h"
#include "host/pending.h"
#include "host/shape_cache.h"

#include <dtf/transfer.h>

#define MAX_PENDING_RECEIVES (1 << 18)

/* The most memory that is set aside, on a guess, for tensors that have not arrived. */
#define MAX_EXPECTED_BYTES ((size_t)1 << 30)

/* What a path may use of a receive. It is valid until receive_complete. */
struct receive {
    dtf_node *node;
    struct peer *peer;
    dtf_bytes key;
    bool wait_for_peer; /* After GRPC_FAIL_FAST. */
    /* These three are under the node's lock. */
    dtf_code abandoned; /* DTF_CANCELLED or DTF_DEADLINE_EXCEEDED, once the caller has given up. */
    bool reached_peer;
    void (*interrupt)(struct receive *receive); /* The path's. Runs with the lock held, once abandoned. */

    union {
        struct router_fetch routed;
        void *over_grpc; /* The state of the path that has it. */
        struct {
            struct request request;
            struct job job;
            char *data;
            uint64_t position;
            dtf_error *failure;
        } local;
    };
};

void receives_init(dtf_node *node);
void receive_cancel(dtf_node *node, uint64_t id);

/* With the lock held. */
void receives_fail(dtf_node *node, const struct sweep *sweep);

/* As in struct router_host. Without the lock. */
void receives_list_pending(void *node, struct pending *pending);

/* Gives up on them all, on a node that has stopped. */
void receives_stop(dtf_node *node);

/* Where a reply of `size` bytes is to go. Once for a receive, without the lock. May block to pin pages. */
dtf_code receive_destination(struct receive *receive, dtf_bytes metadata, uint64_t size, void **data,
                             dtf_error *error);

/* Runs the callback. Without the lock, on a thread of the node's. `cause` is NULL for success. */
void receive_complete(struct receive *receive, const dtf_error *cause);

#endif
