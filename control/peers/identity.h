/* Who a node is. The node fills it in, and every part may read it without a lock. */
#ifndef DTF_CONTROL_PEERS_IDENTITY_H
#define DTF_CONTROL_PEERS_IDENTITY_H

#include "control/config/config.h"

#include <stdatomic.h>

#define DEVICE_NAME_SIZE (CONFIG_TASK_SIZE + sizeof "/job:/replica:0/task:/device:CPU:0")

struct identity {
    dtf_config *config;             /* For its settings. Its tasks may be out of date: see directory.h. */
    const struct config_task *task; /* NULL without one. */
    bool listening;
    char name[ROUTER_MAX_TASK + 1]; /* As peers list it. */
    char device[DEVICE_NAME_SIZE];  /* As TensorFlow does. Empty without a task. */
    uint64_t incarnation;           /* Random, so it also seeds the hashes of what peers choose. */

    /* These are set once, by dtf_node_start. */
    atomic_bool started;
    const char *_Atomic address; /* That it listens on, or NULL. */
    _Atomic uint16_t port;       /* That it serves on, if only as a relay, or 0. */
};

/* Copies the config. The caller frees that copy. */
dtf_code identity_init(struct identity *self, const dtf_config *config, dtf_error *error);

/* The address by which a plugin picks its port, which may be written to `found`; or NULL. Blocks. */
const char *identity_own_address(const struct identity *self, char *found, size_t size);

/* Whether the cluster seems to have tasks on other machines. Blocks. */
bool identity_has_other_hosts(const struct identity *self);

/* Whether it listens as that task of a cluster. */
bool identity_is_task(const struct identity *self, const char *task);

#endif
