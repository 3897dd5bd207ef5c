#include "control/peers/directory.h"

#include "base/error.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_UNPRIVILEGED_PORT 1024

struct directory {
    const struct identity *self;
    pthread_mutex_t lock; /* Guards the pointer. */
    struct cluster *cluster;
};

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

struct cluster *cluster_hold(struct directory *directory)
{
    pthread_mutex_lock(&directory->lock);
    struct cluster *cluster = directory->cluster;
    atomic_fetch_add(&cluster->holders, 1);
    pthread_mutex_unlock(&directory->lock);
    return cluster;
}

void cluster_release(struct cluster *cluster)
{
    if (!cluster || atomic_fetch_sub(&cluster->holders, 1) > 1)
        return;
    dtf_config_free(cluster->config);
    free(cluster);
}

void cluster_replace(struct directory *directory, struct cluster *cluster)
{
    atomic_fetch_add(&cluster->holders, 1);
    pthread_mutex_lock(&directory->lock);
    struct cluster *old = directory->cluster;
    directory->cluster = cluster;
    pthread_mutex_unlock(&directory->lock);
    cluster_release(old);
}

/* "wroker:1" parses as an address too, but the useful message is the one about the cluster. */
static bool looks_like_task(const dtf_config *config, const struct config_address *address)
{
    size_t count;
    const struct config_task *tasks = config_tasks(config, &count);
    if (strpbrk(address->host, ".:") || strcmp(address->host, "localhost") == 0)
        return false;
    if (address->port < FIRST_UNPRIVILEGED_PORT)
        return true;
    for (size_t i = 0; i < count; i++)
        if (strcmp(tasks[i].job, address->host) == 0)
            return address->port < count;
    return false;
}

dtf_code directory_resolve(struct directory *directory, const char *name, struct peer_meaning *meaning,
                           dtf_error *error)
{
    dtf_error no_task;
    struct cluster *cluster = cluster_hold(directory);
    const struct config_task *task = config_find_task(cluster->config, name, &no_task);
    snprintf(meaning->task, sizeof meaning->task, "%s", task ? task->name : "");
    dtf_code code = config_parse_address(task ? task->address : name, &meaning->address, error);
    if (!task &&
        (code == DTF_OK ? looks_like_task(cluster->config, &meaning->address) : !strpbrk(name, ".[")))
        code = error_copy(error, &no_task);
    cluster_release(cluster);
    return code;
}

dtf_code peer_check_port(const struct config_address *address, dtf_error *error)
{
    if (address->port == 0)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "its address %s has no fixed port; name the one that it bound, as HOST:PORT",
                         address->text);
    return DTF_OK;
}

dtf_code directory_locate(struct directory *directory, const char *name, struct peer_meaning *meaning,
                          dtf_error *error)
{
    dtf_code code = directory_resolve(directory, name, meaning, error);
    if (code != DTF_OK)
        return code;
    const char *bound = directory->self->address;
    if (bound && meaning->address.port == 0 && strcmp(meaning->task, directory->self->name) == 0)
        return config_parse_address(bound, &meaning->address, error);
    return peer_check_port(&meaning->address, error);
}

static dtf_code init(void *state, const struct parts *parts, dtf_error *error)
{
    struct directory *directory = state;
    directory->self = parts->self;
    pthread_mutex_init(&directory->lock, NULL);
    return cluster_create(parts->config, &directory->cluster, error);
}

static void destroy(void *state)
{
    struct directory *directory = state;
    cluster_release(directory->cluster);
    pthread_mutex_destroy(&directory->lock);
}

const struct part directory_part = {.state_size = sizeof(struct directory), .init = init, .destroy = destroy};
