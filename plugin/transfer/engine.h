/* What the sessions of a plugin instance share. Only `accepted` changes after `create`. */
#ifndef DTF_TRANSFER_ENGINE_H
#define DTF_TRANSFER_ENGINE_H

#include "plugin/transfer/link.h"

struct dtf_plugin {
    dtf_plugin_host host;
    struct loop *loop;
    struct link *link;
    struct regions *regions;
    struct disk_threads *disk_threads;
    struct staging *send_staging;
    struct staging *receive_staging;
    bool registers_in_place;
    uint64_t cancel_grace_ns;
    uint64_t peer_timeout_ns;
    uint64_t link_timeout_ns;       /* Paces pings, failover and set-up. At most peer_timeout_ns. */
    LIST_HEAD(, dtf_peer) accepted; /* The loop's. */
};

#endif
