/* The parts of a node, for the files that implement the public API. */
#ifndef DTF_CONTROL_NODE_NODE_H
#define DTF_CONTROL_NODE_NODE_H

#include "base/names.h"
#include "base/pool.h"
#include "base/table.h"
#include "control/config/config.h"
#include "control/transfer/coarse_clock.h"

#include <dtf/memory.h>
#include <dtf/node.h>

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum node_state {
    NODE_NEW,
    NODE_STARTED,
    NODE_STOPPED
};

struct dtf_node {
    /* Fixed once the node is created. */
    dtf_config *config;             /* For its settings. Its tasks may be out of date: see cluster.h. */
    const struct config_task *self; /* NULL without a task. */
    bool listening;
    char name[ROUTER_MAX_TASK + 1]; /* As peers list it. */
    uint64_t incarnation;           /* Random, so it also seeds the hashes of what peers choose. */
    struct router *router;
    struct arena *arena;
    struct disk_threads *disk_threads;
    struct credentials *credentials;
    struct client *client;
    /* Each part's own. */
    struct calls *calls;
    struct callers *callers;
    struct fallback *fallback;
    struct worker *worker;
    struct eager *eager;
    struct coordination *coordination;
    struct collectives *collectives;

    pthread_mutex_t cluster_lock; /* Guards the pointer. Last in the lock order. */
    struct cluster *cluster;

    pthread_mutex_t lifecycle; /* Held all through a start or a stop. */
    pthread_cond_t stopped;    /* Under that lock: the stop is over, or a joiner has left. */
    unsigned joiners;
    struct rpc *rpc;
    struct server *_Atomic server;
    char address[ADDRESS_SIZE]; /* Set before `server`. */

    /* Guards what follows, and the state of every operation. No callback runs under it. */
    pthread_mutex_t lock;
    pthread_cond_t drained; /* A stop or an unpublish may have nothing left to wait for. */
    pthread_cond_t updated;
    bool updating; /* The cluster, which one thread does at a time. */
    enum node_state state;
    struct scheduler *scheduler;
    struct coarse_clock coarse_clock;
    struct pool sends, receives, tensors, plugin_requests;
    struct table peers;
    SLIST_HEAD(, peer) all_peers;
    struct peer *recent_peer; /* The last that was found by name, or NULL. */
    struct table offers;      /* Sends that wait for a request. */
    struct table waiters;     /* Requests that wait for a send, */
    struct table watchers;    /* and by name alone, for a publication. */
    struct table publications;
    atomic_uint sweeps; /* Counts receives_fail. Needs no lock. */
    struct expectations *expectations;
    size_t expected_bytes; /* Set aside for receives that are under way. */
    LIST_HEAD(, dtf_file) files;
    uint64_t pinned_file_bytes;
};

/* With the lock held, after an operation has gone back to its pool. */
static inline void node_operation_ended(dtf_node *node)
{
    if (node->state == NODE_STOPPED)
        pthread_cond_broadcast(&node->drained);
}

/* Tells every part that `task` has died or left the cluster. Any thread, under no lock; does not block. */
void node_lose_task(dtf_node *node, const char *task, const dtf_error *cause);

/* The address by which a plugin picks its port, which may be written to `found`; or NULL. */
const char *node_own_address(const dtf_node *node, char *found, size_t size);

/* When a peer that is silent over gRPC is given up, and where that is reported. */
struct silence_policy node_silence_policy(const dtf_node *node);

/* gRPC calls made and served, but for those that ask for statistics. */
uint64_t node_call_count(dtf_node *node);

#endif
