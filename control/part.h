/* A node is a list of parts. Each has private state, with its own lock, and uses only the parts before it.
 * docs/architecture.md has the list and the lock order. */
#ifndef DTF_CONTROL_PART_H
#define DTF_CONTROL_PART_H

#include "base/pool.h"

#include <dtf/buffer.h>
#include <dtf/callback.h>
#include <dtf/node.h>

/* Opaque handles, which never change once the node is created. */
struct parts {
    dtf_node *node;
    const dtf_config *config;
    const struct identity *self;
    const struct silence_policy *silence;
    struct router *router;
    struct workers *disk_threads;
    struct rpc *rpc;
    struct credentials *credentials;
    struct client *client;

    struct directory *directory;
    struct calls *calls;
    struct callers *callers;
    struct memory *memory;
    struct transfer *transfer;
    struct eager *eager;
    struct coordination *coordination;
    struct collectives *collectives;
    struct plans *plans;
};

/* How a public function, or a served method, finds its part. The struct is the node's first member. */
static inline const struct parts *parts_of(const dtf_node *node)
{
    return (const struct parts *)node;
}

/* The node initialises the parts in order, and stops and frees them in reverse. Every member is optional, and
 * runs under no lock. */
struct part {
    /* Ends with an entry that has no name. The context of each is the node. */
    const struct server_method *methods;

    size_t state_size; /* The node allocates the state, as zeros, and frees it. */
    /* Even if this fails, the next three run. */
    dtf_code (*init)(void *state, const struct parts *parts, dtf_error *error);
    /* Refuses new work, finishes the calls that it serves, now or as gRPC cancels them, and starts to fail
     * its own operations. It may wait for the node's threads, but not for a peer. */
    void (*stop)(void *state);
    /* Blocks until its operations and its thread have ended. gRPC's calls and the plugins' sessions have. */
    void (*drain)(void *state);
    void (*destroy)(void *state);

    /* `task` has died or left the cluster: what waits for it fails with `cause`. Does not block. */
    void (*lose_task)(void *state, const char *task, const dtf_error *cause);

    /* Fails, with the cause only, if an operation of its own uses the region for any of `access`. */
    dtf_code (*check_unused)(void *state, const dtf_buffer *region, uint32_t access, dtf_error *error);
};

/* These run that member of every part. Any thread, under no lock of a part's. */
dtf_code node_check_unused(dtf_node *node, const dtf_buffer *region, uint32_t access, dtf_error *error);
void node_lose_task(dtf_node *node, const char *task, const dtf_error *cause);

/* A dtf_operation is the id of an item in a pool, and its kind in bits that the id leaves clear. */
#define OPERATION_KIND_SHIFT 28

enum operation_kind {
    OPERATION_RECEIVE,
    OPERATION_SEND,
    OPERATION_CALL,
    OPERATION_COLLECTIVE
};

static inline dtf_operation operation_name(enum operation_kind kind, const struct pooled *item)
{
    return pooled_id(item) | (uint64_t)kind << OPERATION_KIND_SHIFT;
}

#endif
