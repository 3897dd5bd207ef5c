/* Who is where: the cluster that a node is in now, and what the names "JOB:INDEX" and "HOST:PORT" mean in it.
 * Any thread, under any lock. */
#ifndef DTF_CONTROL_PEERS_DIRECTORY_H
#define DTF_CONTROL_PEERS_DIRECTORY_H

#include "control/part.h"
#include "control/peers/identity.h"

extern const struct part directory_part;

/* An update replaces the cluster, so a reader holds the one that it reads. */
struct cluster {
    dtf_config *config; /* For config_tasks, config_find_task and config_coordinator only. */
    atomic_size_t holders;
};

/* Of the config's tasks, with one holder. */
dtf_code cluster_create(const dtf_config *config, struct cluster **cluster, dtf_error *error);
struct cluster *cluster_hold(struct directory *directory);
void cluster_release(struct cluster *cluster);

/* The directory becomes one more holder of `cluster`. */
void cluster_replace(struct directory *directory, struct cluster *cluster);

struct peer_meaning {
    char task[CONFIG_TASK_SIZE]; /* As the cluster spells it. Empty for a bare address. */
    struct config_address address;
};

dtf_code directory_resolve(struct directory *directory, const char *name, struct peer_meaning *meaning,
                           dtf_error *error);

/* The same for a peer that is to be called, and so needs a port. */
dtf_code directory_locate(struct directory *directory, const char *name, struct peer_meaning *meaning,
                          dtf_error *error);

/* Fails for a task that binds whichever port is free. */
dtf_code peer_check_port(const struct config_address *address, dtf_error *error);

#endif
