/* Choosing a device and one of its ports, and opening it. */
#ifndef DTF_VERBS_PORT_H
#define DTF_VERBS_PORT_H

#include "verbs/gid.h"

#include <dtf/error.h>

/* A number below 0 leaves the choice open. */
struct port_wishes {
    const char *devices; /* Names with commas between them, or NULL for all. */
    int port;
    int gid_index;
    int pkey;
    int pkey_index;
    const char *address; /* The node's own host, or NULL. */
};

/* Only port_refresh changes it while it is open. */
struct port {
    struct ibv_context *context;
    struct ibv_pd *pd;
    char name[IBV_SYSFS_NAME_MAX];
    uint8_t number;
    struct ibv_device_attr device;
    struct ibv_port_attr attributes;
    struct ibv_gid_entry gid;
    uint16_t pkey_index;
    bool is_own; /* The node's own address belongs to this port. */
    struct in6_addr
        address; /* Its IP address, or all zeros: InfiniBand has none unless it is the node's own. */
};

/* Opens the active port that has the node's own address, else the fastest one. Wishes that name something
 * that doesn't exist are DTF_INVALID_ARGUMENT; a machine with no usable port is DTF_UNAVAILABLE. */
dtf_code port_open(const struct port_wishes *wishes, struct port *port, dtf_error *error);
void port_close(struct port *port);

/* Whether `a` is a better choice than `b`. */
bool port_is_better(const struct port *a, const struct port *b);

/* Reads `attributes` and the GID's index again: a LID is reassigned, the MTU follows the network device's,
 * and an address that is added again may land elsewhere in the table. */
void port_refresh(struct port *port);

/* Asks the device. */
bool port_is_active(const struct port *port);

static inline unsigned mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

#endif
