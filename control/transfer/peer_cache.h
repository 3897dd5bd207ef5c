/* The nodes that callers name, as "JOB:INDEX" or "HOST:PORT". */
#ifndef DTF_CONTROL_TRANSFER_PEER_CACHE_H
#define DTF_CONTROL_TRANSFER_PEER_CACHE_H

#include "control/node/node.h"

#define MAX_PEERS (2 * (size_t)CONFIG_MAX_TASKS)

/* Valid until the node is destroyed. A task that moves becomes another peer, so names and address never
 * change. */
struct peer {
    struct table_entry link;
    SLIST_ENTRY(peer) all;
    bool outdated; /* The cluster now gives the name another meaning, or none. Under the node's lock. */
    bool is_task;
    bool is_self;
    struct route *route; /* Set by the first receive. */
    dtf_bytes name;      /* As the caller spelled it. Both names end with a NUL. */
    dtf_bytes task;      /* As the cluster does, or the address. */
    struct config_address address;
};

/* Finds or adds the peer. With the node's lock held. */
dtf_code peers_find(dtf_node *node, const char *name, struct peer **peer, dtf_error *error);

/* With the node's lock held, once the cluster has changed. */
void peers_review(dtf_node *node);

/* What a name means in the cluster as it is now. */
struct peer_meaning {
    char task[CONFIG_TASK_SIZE]; /* As the cluster spells it. Empty for a bare address. */
    struct config_address address;
};

/* Whom to call, and where. Needs no lock. */
dtf_code peers_locate(dtf_node *node, const char *name, struct peer_meaning *meaning, dtf_error *error);

/* Fails for a task that binds whichever port is free. */
dtf_code peer_check_port(const struct config_address *address, dtf_error *error);

void peers_free(dtf_node *node);

#endif
