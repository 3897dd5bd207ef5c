/* A node: one task of a cluster, with its gRPC server, its transports and its rendezvous. */
#ifndef DTF_NODE_H
#define DTF_NODE_H

#include <dtf/config.h>
#include <dtf/error.h>

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dtf_node dtf_node;

/* Loads the config's plugins, opens their devices and reads the credentials. Makes the user's token if that
 * is needed and missing. The config is copied. DTF_INVALID_ARGUMENT means that the config is at fault, which
 * includes a plugin that can't be loaded. */
DTF_EXPORT dtf_code dtf_node_create(const dtf_config *config, dtf_node **node, dtf_error *error);

/* Binds the node's address and serves. Harmless on a started node; an error on a stopped one. */
DTF_EXPORT dtf_code dtf_node_start(dtf_node *node, dtf_error *error);

/* Refuses new work, fails what is pending, and blocks until the last callback has returned. Harmless on a
 * stopped node. Not from a callback. */
DTF_EXPORT void dtf_node_stop(dtf_node *node);

/* Blocks until another thread has stopped the node. Stops one that was never started. Not from a callback. */
DTF_EXPORT void dtf_node_join(dtf_node *node);

/* Stops the node and frees it, with all its memory, files and received tensors. Not from a callback. */
DTF_EXPORT void dtf_node_destroy(dtf_node *node);

typedef struct dtf_update_args {
    uint32_t struct_size;
    uint64_t timeout_ms; /* 0 is none. */
    bool fail_fast;      /* Fail with DTF_UNAVAILABLE on a task that isn't up, instead of waiting for it. */
} dtf_update_args;

/* Replaces the node's cluster and coordinator with those of `config`, whose other keys are ignored. The
 * node's own task must stay as it is. Blocks until each task that is new or has moved has answered; if one
 * doesn't, nothing changes. Connections to the tasks that stay are kept, and what is pending with the others
 * fails with DTF_UNAVAILABLE. `args` may be NULL. Not from a callback. */
DTF_EXPORT dtf_code dtf_node_update_cluster(dtf_node *node, const dtf_config *config,
                                            const dtf_update_args *args, dtf_error *error);

/* "HOST:PORT" with the port that was really bound, or NULL for a node that isn't listening. Valid until the
 * node is destroyed. */
DTF_EXPORT const char *dtf_node_address(const dtf_node *node);

/* "JOB:INDEX", or NULL for a node without a task. Valid until the node is destroyed. */
DTF_EXPORT const char *dtf_node_task(const dtf_node *node);

/* The library's version, as "MAJOR.MINOR.PATCH". */
DTF_EXPORT const char *dtf_version(void);

#ifdef __cplusplus
}
#endif

#endif
