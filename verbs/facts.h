/* What a port is at one moment, and which of a host's ports are the best. None of it needs a device. */
#ifndef DTF_VERBS_FACTS_H
#define DTF_VERBS_FACTS_H

#include "verbs/addresses.h"
#include "verbs/gid.h"

#define PORTS_MAX 16
#define PORT_MAX_GIDS 6
#define PORT_MAX_PARTITIONS 4
#define PKEY_FULL_MEMBER 0x8000
#define PKEY_BASE 0x7fff /* Also the default partition. */

/* A number below 0 leaves the choice open. */
struct port_options {
    const char *devices; /* See device_list.h. */
    int port;
    int gid_index;
    int pkey;
    int pkey_index;
    struct own_addresses own;
    unsigned most; /* The rails to one peer. */
};

#define PORT_OPTIONS_OPEN .port = -1, .gid_index = -1, .pkey = -1, .pkey_index = -1

struct port_gid {
    union ibv_gid gid;
    uint8_t type;
    uint8_t subnet_bits; /* How much of it its neighbours share. */
    bool is_own;         /* The node's own address is this one, or on InfiniBand is on this port. */
    /* These two mean nothing on another host. */
    uint8_t index;
    uint32_t netdev;
};

struct partition {
    uint16_t key;
    /* These two stay on this host. */
    uint16_t index;
    struct in6_addr address; /* On IPoIB, or zeros. */
};

struct port_facts {
    char name[IBV_SYSFS_NAME_MAX];
    uint8_t number;
    bool is_active;
    bool is_infiniband;
    bool needs_grh;
    bool is_beside_gpu;
    bool is_secondary; /* Most of the host's ports are beside a GPU, and this isn't. Usually it is for
                          storage. */
    uint8_t mtu;       /* An enum ibv_mtu. */
    uint16_t rate;     /* In 100 Mbit/s. */
    uint16_t lid;
    uint16_t manager_lid;
    uint32_t pci;
    /* Both best first. */
    uint8_t gid_count;
    uint8_t partition_count;
    struct port_gid gids[PORT_MAX_GIDS];
    struct partition partitions[PORT_MAX_PARTITIONS];
};

/* Whether a GID of the table can be used here. The table lists those of all network namespaces. */
bool facts_gid_is_ours(const struct ibv_gid_entry *entry, const struct host_addresses *host);

/* For facts that have their `number`, and no GIDs or partitions yet. GIDs come first. */
void facts_add_gids(struct port_facts *facts, const struct ibv_gid_entry *table, size_t count,
                    const struct port_options *wanted, const struct host_addresses *host);
void facts_add_partitions(struct port_facts *facts, const uint16_t *table, size_t count,
                          const struct port_options *wanted, const struct host_addresses *host);

static inline bool facts_are_usable(const struct port_facts *facts)
{
    return facts->is_active && facts->gid_count > 0 && facts->partition_count > 0;
}

/* A RoCE port needs an address that is not link-local. */
bool facts_are_configured(const struct port_facts *facts);
bool facts_have_own_address(const struct port_facts *facts);

/* Sets `is_secondary` of all a host's ports. Those that the user has picked are all alike. */
void facts_mark_secondary(struct port_facts *const *ports, unsigned count, const struct port_options *wanted);

/* Whether `a` is a better choice than `b`, for a peer of which nothing is known. */
bool facts_are_better(const struct port_facts *a, const struct port_facts *b);

/* The ports that a peer like this host would be reached on, a bit each: up to `most` that are usable, and as
 * good as the best. */
unsigned facts_select(const struct port_facts *ports, unsigned count, unsigned most);

static inline unsigned mtu_bytes(unsigned mtu)
{
    return 128U << mtu;
}

#endif
