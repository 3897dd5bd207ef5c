/* The RDMA link's state, which its sessions share. */
#ifndef DTF_RDMA_FABRIC_H
#define DTF_RDMA_FABRIC_H

#include "plugin/rdma/rail.h"
#include "plugin/transfer/link.h"

/* In the order of the "connect" option's values. */
enum connect_mode {
    CONNECT_AUTO,
    CONNECT_CM,
    CONNECT_DIRECT
};

struct link {
    struct loop *loop;
    struct link_traits traits;
    struct queue_pair_settings settings;
    unsigned pair_count; /* For each peer, on each rail. */
    enum connect_mode connect;
    enum ibv_mtu most_mtu;

    struct rail rails[WIRE_MAX_RAILS];
    unsigned rail_count;
    bool spans_numa_nodes;

    struct loop_poller poller;
    uint64_t doorbells; /* A counter. */
};

#endif
