/* The cluster that a node is in now. An update replaces it, so a reader holds the one that it reads. */
#ifndef DTF_CONTROL_PEERS_CLUSTER_H
#define DTF_CONTROL_PEERS_CLUSTER_H

#include "control/config/config.h"

#include <dtf/node.h>

#include <stdatomic.h>

struct cluster {
    dtf_config *config; /* For config_tasks, config_find_task and config_coordinator only. */
    atomic_size_t holders;
};

/* Of the config's tasks, with one holder. */
dtf_code cluster_create(const dtf_config *config, struct cluster **cluster, dtf_error *error);

/* Any thread, under any lock. */
struct cluster *cluster_hold(dtf_node *node);
void cluster_release(struct cluster *cluster);

/* The node becomes one more holder of `cluster`. */
void cluster_replace(dtf_node *node, struct cluster *cluster);

#endif
