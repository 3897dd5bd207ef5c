#include "control/peers/cluster.h"

#include "base/error.h"
#include "control/node/node.h"

#include <stdlib.h>

dtf_code cluster_create(const dtf_config *config, struct cluster **created, dtf_error *error)
{
    struct cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "copy the cluster: out of memory");
    dtf_code code = config_copy(config, &cluster->config, error);
    if (code != DTF_OK) {
        free(cluster);
        return code;
    }
    atomic_init(&cluster->holders, 1);
    *created = cluster;
    return DTF_OK;
}

struct cluster *cluster_hold(dtf_node *node)
{
    pthread_mutex_lock(&node->cluster_lock);
    struct cluster *cluster = node->cluster;
    atomic_fetch_add(&cluster->holders, 1);
    pthread_mutex_unlock(&node->cluster_lock);
    return cluster;
}

void cluster_release(struct cluster *cluster)
{
    if (!cluster || atomic_fetch_sub(&cluster->holders, 1) > 1)
        return;
    dtf_config_free(cluster->config);
    free(cluster);
}

void cluster_replace(dtf_node *node, struct cluster *cluster)
{
    atomic_fetch_add(&cluster->holders, 1);
    pthread_mutex_lock(&node->cluster_lock);
    struct cluster *old = node->cluster;
    node->cluster = cluster;
    pthread_mutex_unlock(&node->cluster_lock);
    cluster_release(old);
}
