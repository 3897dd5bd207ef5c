/* Every RDMA device that the kernel has, also those that libibverbs can't open, and why not. */
#ifndef DTF_VERBS_INVENTORY_H
#define DTF_VERBS_INVENTORY_H

#include "verbs/gid.h"

#include <net/if.h>

#define INVENTORY_MAX_DEVICES 256
#define INVENTORY_MAX_PORTS 8 /* Of one device. */

enum device_access {
    DEVICE_OPENS,
    DEVICE_HAS_NO_VERBS, /* The kernel offers it to no program. */
    DEVICE_FILE_MISSING,
    DEVICE_FILE_DENIED,
    DEVICE_HAS_NO_PROVIDER,
    DEVICE_UNSUPPORTED, /* Neither InfiniBand nor RoCE. */
    DEVICE_FAILS
};

struct inventory_port {
    uint8_t number;
    struct ibv_port_attr attributes;
    char netdev[IF_NAMESIZE]; /* Empty if it has none. */
};

struct inventory_device {
    char name[IBV_SYSFS_NAME_MAX];
    char file[sizeof "/dev/infiniband/" + IBV_SYSFS_NAME_MAX]; /* Empty with DEVICE_HAS_NO_VERBS. */
    enum device_access access;
    int failure; /* An errno, where there is one. */
    /* Only one that opens has the rest. */
    struct inventory_port ports[INVENTORY_MAX_PORTS];
    unsigned port_count;
    struct ibv_gid_entry *gids;
    size_t gid_count;
};

struct inventory {
    size_t count;
    struct inventory_device devices[]; /* By name. */
};

/* NULL if memory ran out. Blocks. */
struct inventory *inventory_take(void);
void inventory_free(struct inventory *inventory);

#endif
