#include "control/transfer/peer_cache.h"

#include "base/macros.h"
#include "control/peers/directory.h"

#include <stdlib.h>

static bool is_self(const struct transfer *transfer, const struct peer_meaning *meaning)
{
    if (!transfer->self->listening)
        return false;
    if (meaning->task[0] != '\0')
        return strcmp(meaning->task, transfer->self->name) == 0;
    const char *bound = transfer->self->address;
    return strcmp(meaning->address.text, bound ? bound : transfer->self->task->address) == 0;
}

OUT_OF_LINE static dtf_code add_peer(struct transfer *transfer, dtf_bytes name, uint64_t hash,
                                     struct peer **added, dtf_error *error)
{
    struct peer_meaning meaning;
    dtf_code code = directory_resolve(transfer->directory, name.data, &meaning, error);
    if (code != DTF_OK)
        return code;
    if (transfer->peers.count == MAX_PEERS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "this node knows %zu peers, which is its limit",
                         MAX_PEERS);
    size_t task_size = strlen(meaning.task) + 1;
    struct peer *peer = malloc(sizeof *peer + name.size + 1 + task_size);
    if (!peer)
        return error_no_memory(error);
    char *names = (char *)(peer + 1);
    *peer = (struct peer){.link.hash = hash,
                          .is_task = task_size > 1,
                          .is_self = is_self(transfer, &meaning),
                          .name = {memcpy(names, name.data, name.size + 1), name.size},
                          .address = meaning.address};
    peer->task =
        bytes_of(peer->is_task ? memcpy(names + name.size + 1, meaning.task, task_size) : peer->address.text);
    table_append(&transfer->peers, &peer->link);
    *added = peer;
    return DTF_OK;
}

OUT_OF_LINE static dtf_code find_or_add(struct transfer *transfer, const char *name, struct peer **peer,
                                        dtf_error *error)
{
    dtf_bytes wanted = bytes_of(name);
    uint64_t hash = hash_bytes(0, wanted);
    bool was_task = false;
    TABLE_FOR_EACH_MATCH(struct peer, known, &transfer->peers, hash, link) {
        *peer = known;
        if (!bytes_equal(known->name, wanted))
            continue;
        if (!(*peer)->outdated)
            return DTF_OK;
        was_task |= (*peer)->is_task;
    }
    dtf_code code = add_peer(transfer, wanted, hash, peer, error);
    if (code == DTF_INVALID_ARGUMENT && was_task)
        error_prefix(error, "it has left the cluster");
    return code;
}

dtf_code peers_find(struct transfer *transfer, const char *name, struct peer **peer, dtf_error *error)
{
    struct peer *recent = transfer->recent_peer;
    if (recent && !recent->outdated && strcmp(recent->name.data, name) == 0) {
        *peer = recent;
        return DTF_OK;
    }
    dtf_code code = find_or_add(transfer, name, peer, error);
    if (code == DTF_OK)
        transfer->recent_peer = *peer;
    return code;
}

void transfer_review_peers(struct transfer *transfer)
{
    pthread_mutex_lock(&transfer->lock);
    TABLE_FOR_EACH(struct peer, peer, &transfer->peers, link) {
        struct peer_meaning now;
        peer->outdated = directory_resolve(transfer->directory, peer->name.data, &now, NULL) != DTF_OK ||
                         peer->is_task != (now.task[0] != '\0') ||
                         strcmp(peer->address.text, now.address.text) != 0;
    }
    pthread_mutex_unlock(&transfer->lock);
}

void peers_free(struct transfer *transfer)
{
    TABLE_DRAIN(struct peer, peer, &transfer->peers, link) {
        table_remove(&transfer->peers, &peer->link);
        free(peer);
    }
    table_free(&transfer->peers);
}
