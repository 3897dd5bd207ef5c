#include "control/transfer/peer_cache.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/peers/cluster.h"

#include <stdio.h>
#include <stdlib.h>

#define FIRST_UNPRIVILEGED_PORT 1024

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

static dtf_code resolve(dtf_node *node, const char *name, struct peer_meaning *meaning, dtf_error *error)
{
    dtf_error no_task;
    struct cluster *cluster = cluster_hold(node);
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

dtf_code peers_locate(dtf_node *node, const char *name, struct peer_meaning *meaning, dtf_error *error)
{
    dtf_code code = resolve(node, name, meaning, error);
    if (code != DTF_OK)
        return code;
    const char *bound = dtf_node_address(node);
    if (bound && meaning->address.port == 0 && strcmp(meaning->task, node->name) == 0)
        return config_parse_address(bound, &meaning->address, error);
    return peer_check_port(&meaning->address, error);
}

static bool is_self(const dtf_node *node, const struct peer_meaning *meaning)
{
    if (!node->listening)
        return false;
    if (meaning->task[0] != '\0')
        return strcmp(meaning->task, node->name) == 0;
    const char *bound = dtf_node_address(node);
    return strcmp(meaning->address.text, bound ? bound : node->self->address) == 0;
}

OUT_OF_LINE static dtf_code add_peer(dtf_node *node, dtf_bytes name, uint64_t hash, struct peer **added,
                                     dtf_error *error)
{
    struct peer_meaning meaning;
    dtf_code code = resolve(node, name.data, &meaning, error);
    if (code != DTF_OK)
        return code;
    if (node->peers.count == MAX_PEERS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "this node knows %zu peers, which is its limit",
                         MAX_PEERS);
    size_t task_size = strlen(meaning.task) + 1;
    struct peer *peer = malloc(sizeof *peer + name.size + 1 + task_size);
    if (!peer)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    char *names = (char *)(peer + 1);
    *peer = (struct peer){.link.hash = hash,
                          .is_task = task_size > 1,
                          .is_self = is_self(node, &meaning),
                          .name = {memcpy(names, name.data, name.size + 1), name.size},
                          .address = meaning.address};
    peer->task =
        bytes_of(peer->is_task ? memcpy(names + name.size + 1, meaning.task, task_size) : peer->address.text);
    table_append(&node->peers, &peer->link);
    SLIST_INSERT_HEAD(&node->all_peers, peer, all);
    *added = peer;
    return DTF_OK;
}

OUT_OF_LINE static dtf_code find_or_add(dtf_node *node, const char *name, struct peer **peer,
                                        dtf_error *error)
{
    dtf_bytes wanted = bytes_of(name);
    uint64_t hash = hash_bytes(0, wanted);
    bool was_task = false;
    for (struct table_entry *link = table_first(&node->peers, hash); link;
         link = table_next(&node->peers, link)) {
        *peer = CONTAINER_OF(link, struct peer, link);
        if (!bytes_equal((*peer)->name, wanted))
            continue;
        if (!(*peer)->outdated)
            return DTF_OK;
        was_task |= (*peer)->is_task;
    }
    dtf_code code = add_peer(node, wanted, hash, peer, error);
    if (code == DTF_INVALID_ARGUMENT && was_task && error)
        error_format(error, code, "it has left the cluster: %s", error->message);
    return code;
}

dtf_code peers_find(dtf_node *node, const char *name, struct peer **peer, dtf_error *error)
{
    struct peer *recent = node->recent_peer;
    if (recent && !recent->outdated && strcmp(recent->name.data, name) == 0) {
        *peer = recent;
        return DTF_OK;
    }
    dtf_code code = find_or_add(node, name, peer, error);
    if (code == DTF_OK)
        node->recent_peer = *peer;
    return code;
}

void peers_review(dtf_node *node)
{
    struct peer *peer;
    SLIST_FOREACH(peer, &node->all_peers, all)
    {
        struct peer_meaning now;
        peer->outdated = resolve(node, peer->name.data, &now, NULL) != DTF_OK ||
                         peer->is_task != (now.task[0] != '\0') ||
                         strcmp(peer->address.text, now.address.text) != 0;
    }
}

void peers_free(dtf_node *node)
{
    for (struct peer *peer; (peer = SLIST_FIRST(&node->all_peers));) {
        SLIST_REMOVE_HEAD(&node->all_peers, all);
        free(peer);
    }
    table_free(&node->peers);
}
