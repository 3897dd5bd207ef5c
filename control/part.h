/* A part of a node: one service, with its state and its calls. The node creates the parts in the order of its
 * list, and stops and destroys them in reverse. Every member is optional, and runs without the node's lock.
 */
#ifndef DTF_CONTROL_PART_H
#define DTF_CONTROL_PART_H

#include "control/rpc/server.h"

#include <dtf/node.h>

struct part {
    /* Ends with an entry that has no name. The context of each is the node. */
    const struct server_method *methods;

    dtf_code (*create)(dtf_node *node, dtf_error *error);
    /* The node's state already refuses new work. Finishes every call that it serves, now or as gRPC cancels
     * them, and starts to fail its own operations. It may wait for the node's threads, but not for a peer.
     * Runs even if `create` failed or never ran, as the next two do. */
    void (*stop)(dtf_node *node);
    /* Blocks until its operations have ended. The calls, sends and receives all have; the threads still run.
     */
    void (*drain)(dtf_node *node);
    void (*destroy)(dtf_node *node);

    /* `task` has died or left the cluster: what waits for it fails with `cause`. Any thread; does not block.
     */
    void (*lose_task)(dtf_node *node, const char *task, const dtf_error *cause);
};

extern const struct part calls_part, callers_part, stats_part, fallback_part, worker_part, tensorflow_part,
    coordination_part, collective_part;

#endif
