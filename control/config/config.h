/* A parsed config, as the rest of libdtf reads it. Strings and arrays are valid until the config is changed
 * or freed. Reading is safe on several threads at once. */
#ifndef DTF_CONTROL_CONFIG_H
#define DTF_CONTROL_CONFIG_H

#include "base/sockets.h"
#include "control/credential_paths.h"
#include "host/router/router.h"

#include <dtf/config.h>

#include <stdint.h>

#define CONFIG_MAX_SIZE (16u << 20)
#define CONFIG_MAX_TASKS 65536
#define CONFIG_MAX_JOB 128    /* The length of a job's name. */
#define CONFIG_MAX_OPTIONS 64 /* Of one transport. */
#define CONFIG_MAX_RETRIES 1000
#define CONFIG_TASK_SIZE (CONFIG_MAX_JOB + sizeof ":2147483647")

struct config_task {
    const char *name; /* "JOB:INDEX" */
    const char *job;
    uint32_t index;
    const char *address; /* "HOST:PORT" or "[IPV6]:PORT", as gRPC takes it. */
    const char *host;    /* Without brackets. */
    uint16_t port;       /* 0 binds a free one. */
};

dtf_code config_copy(const dtf_config *config, dtf_config **copy, dtf_error *error);

/* What only holds once the setters have run: a node that listens has a task with an address. Call it before
 * creating a node. Fails with DTF_INVALID_ARGUMENT. */
dtf_code config_check(const dtf_config *config, dtf_error *error);

/* The cluster, by job in the config's order, then by index. */
const struct config_task *config_tasks(const dtf_config *config, size_t *count);

/* `task` is "JOB:INDEX". NULL, with a DTF_INVALID_ARGUMENT that says what the cluster does have, if it isn't
 * there. */
const struct config_task *config_find_task(const dtf_config *config, const char *task, dtf_error *error);

/* This node's task, or NULL if the config names none. An evaluator may be outside the cluster, as it is in
 * TensorFlow: then `address` and `host` are NULL, and the node does not listen. */
const struct config_task *config_self(const dtf_config *config);

bool config_listening(const dtf_config *config);
bool config_relaying(const dtf_config *config);

/* The host to bind, without brackets: the "listen" key, else the host of this node's task, else NULL. */
const char *config_listen_host(const dtf_config *config);
bool config_names_listen_host(const dtf_config *config);

/* Ready for router_setup. The router applies DTF_DEVICES and DTF_FALLBACK. */
const struct router_transport *config_transports(const dtf_config *config, size_t *count);
bool config_fallback(const dtf_config *config);

/* The task that coordinates the cluster and leads its groups: the "coordinator" key, else the first task of
 * the job whose name sorts first, so that the order of the text doesn't matter. NULL without tasks. */
const struct config_task *config_coordinator(const dtf_config *config);

/* How often a call that fails with DTF_UNAVAILABLE or DTF_UNKNOWN is made again. */
uint32_t config_retries(const dtf_config *config);

/* The key "peer_timeout_ms", or 0. Ready for router_setup. */
uint32_t config_peer_timeout_ms(const dtf_config *config);

/* The keys "admit", "token_file" and "tls". */
const struct credential_paths *config_credentials(const dtf_config *config);

struct config_address {
    char text[ADDRESS_SIZE]; /* As config_task's `address`. */
    char host[ADDRESS_MAX_HOST + 1];
    uint16_t port;
};

/* Reads "HOST:PORT" or "[IPV6]:PORT", with any spaces around it. Fails with DTF_INVALID_ARGUMENT. */
dtf_code config_parse_address(const char *text, struct config_address *address, dtf_error *error);

#endif
