/* Choosing the ports that a node uses, and opening them. */
#ifndef DTF_VERBS_PORT_H
#define DTF_VERBS_PORT_H

#include "verbs/gid.h"

#include <dtf/error.h>

#define PORTS_MAX 8

/* A number below 0 leaves the choice open. */
struct port_options {
    const char *devices; /* Names with commas between them, or NULL for all. */
    int port;
    int gid_index;
    int pkey;
    int pkey_index;
    const char *address; /* The node's own host, or NULL. */
    unsigned most;       /* From 1 to PORTS_MAX. */
};

bool port_options_allow(const struct port_options *wanted, const char *device);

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
    unsigned rate;        /* In 100 Mbit/s, when it was chosen. */
    unsigned subnet_bits; /* How much of its GID its neighbours share. */
    int numa_node;        /* Below 0 if unknown. */
    bool is_own;          /* The node's own address belongs to this port. */
    /* Its IP address, or all zeros: InfiniBand has none unless it is the node's own. */
    struct in6_addr address;
};

/* Opens the ports that ports_select takes of the active ones. Options that name something that doesn't exist
 * are DTF_INVALID_ARGUMENT; a machine with no usable port is DTF_UNAVAILABLE. */
dtf_code ports_open(const struct port_options *wanted, struct port ports[PORTS_MAX], unsigned *count,
                    dtf_error *error);
void port_close(struct port *port);

/* Whether `a` is a better choice than `b`. */
bool port_is_better(const struct port *a, const struct port *b);
/* Moves to the front, best first, up to `most` of the port that has the node's own address and the fastest
 * ones. Returns how many. */
unsigned ports_select(struct port *ports, unsigned count, unsigned most);

/* Reads `attributes` and the GID's index again: a LID is reassigned, the MTU follows the network device's,
 * and an address that is added again may land elsewhere in the table. */
void port_refresh(struct port *port);

/* In 100 Mbit/s. */
unsigned port_rate(const struct ibv_port_attr *attributes);

/* Asks the device. */
bool port_is_active(const struct port *port);

static inline unsigned mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

#endif
