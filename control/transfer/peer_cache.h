/* What the names in sends and receives mean, kept so that each is looked up only once. */
#ifndef DTF_CONTROL_TRANSFER_PEER_CACHE_H
#define DTF_CONTROL_TRANSFER_PEER_CACHE_H

#include "control/transfer/state.h"

#define MAX_PEERS (2 * (size_t)CONFIG_MAX_TASKS)

/* Valid until the node is destroyed. A task that moves becomes another peer, so names and address never
 * change. */
struct peer {
    struct table_entry link;
    bool outdated; /* The cluster now gives the name another meaning, or none. Under the lock. */
    bool is_task;
    bool is_self;
    struct route *route; /* Set by the first receive. */
    dtf_bytes name;      /* As the caller spelled it. Both names end with a NUL. */
    dtf_bytes task;      /* As the cluster does, or the address. */
    struct config_address address;
};

/* Finds or adds the peer. With the lock held. */
dtf_code peers_find(struct transfer *transfer, const char *name, struct peer **peer, dtf_error *error);

void peers_free(struct transfer *transfer);

#endif
