#include "control/peers.h"

#include "base/error.h"
#include "base/macros.h"

#include <stdlib.h>

#define FIRST_UNPRIVILEGED_PORT 1024

/* "wroker:1" parses as an address too, but the useful message is the one about the cluster. */
static bool looks_like_task(const dtf_node *node, const struct config_address *address)
{
    size_t count;
    const struct config_task *tasks = config_tasks(node->config, &count);
    if (strpbrk(address->host, ".:") || strcmp(address->host, "localhost") == 0)
        return false;
    if (address->port < FIRST_UNPRIVILEGED_PORT)
        return true;
    for (size_t i = 0; i < count; i++)
        if (strcmp(tasks[i].job, address->host) == 0)
            return address->port < count;
    return false;
}

static dtf_code resolve(const dtf_node *node, const char *name, const struct config_task **task,
                        struct config_address *address, dtf_error *error)
{
    dtf_error no_task;
    *task = config_find_task(node->config, name, &no_task);
    if (*task)
        return config_parse_address((*task)->address, address, error);
    dtf_code code = config_parse_address(name, address, error);
    if (code == DTF_OK ? looks_like_task(node, address) : !strpbrk(name, ".["))
        return error_copy(error, &no_task);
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

dtf_code peers_address(const dtf_node *node, const char *name, struct config_address *address,
                       dtf_error *error)
{
    const struct config_task *task;
    dtf_code code = resolve(node, name, &task, address, error);
    return code == DTF_OK ? peer_check_port(address, error) : code;
}

static bool is_self(const dtf_node *node, const struct config_task *task,
                    const struct config_address *address)
{
    if (!node->listening)
        return false;
    if (task)
        return strcmp(task->name, node->name) == 0;
    const char *bound = dtf_node_address(node);
    return strcmp(address->text, bound ? bound : node->self->address) == 0;
}

static dtf_code add_peer(dtf_node *node, dtf_bytes name, uint64_t hash, struct peer **added, dtf_error *error)
{
    const struct config_task *task;
    struct config_address address;
    dtf_code code = resolve(node, name.data, &task, &address, error);
    if (code != DTF_OK)
        return code;
    if (node->peers.count == MAX_PEERS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "this node knows %zu peers, which is its limit",
                         MAX_PEERS);
    struct peer *peer = malloc(sizeof *peer + name.size + 1);
    if (!peer)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    *peer = (struct peer){.link.hash = hash,
                          .is_task = task != NULL,
                          .is_self = is_self(node, task, &address),
                          .name = {memcpy(peer + 1, name.data, name.size + 1), name.size},
                          .address = address};
    peer->task = bytes_of(task ? task->name : peer->address.text);
    table_append(&node->peers, &peer->link);
    *added = peer;
    return DTF_OK;
}

dtf_code peers_find(dtf_node *node, const char *name, struct peer **peer, dtf_error *error)
{
    dtf_bytes wanted = bytes_of(name);
    uint64_t hash = hash_bytes(0, wanted);
    for (struct link *link = table_first(&node->peers, hash); link; link = table_next(&node->peers, link)) {
        *peer = CONTAINER_OF(link, struct peer, link);
        if (bytes_equal((*peer)->name, wanted))
            return DTF_OK;
    }
    return add_peer(node, wanted, hash, peer, error);
}

void peers_free(dtf_node *node)
{
    size_t cursor = 0;
    for (struct link *link; (link = table_any(&node->peers, &cursor));) {
        table_remove(&node->peers, link);
        free(CONTAINER_OF(link, struct peer, link));
    }
    table_free(&node->peers);
}
