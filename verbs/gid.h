/* Choosing a port's GID. Indexes differ between hosts, so it goes by type and address. */
#ifndef DTF_VERBS_GID_H
#define DTF_VERBS_GID_H

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>

#define GID_BITS 128
#define OWN_MAX_ADDRESSES 8

/* The node's own IP addresses, with IPv4 ones mapped into IPv6 as they are in a GID. */
struct own_addresses {
    struct in6_addr list[OWN_MAX_ADDRESSES];
    size_t count;
};

/* Blocks on the resolver. A `host` that is NULL, or doesn't resolve, gives none. */
void own_addresses_resolve(const char *host, struct own_addresses *own);

/* Gives the GIDs of all a device's ports, to be freed, and their count or a negative errno. */
ssize_t gids_read(struct ibv_context *context, unsigned port_count, struct ibv_gid_entry **gids);

/* A RoCE port without an IP address has only a link-local GID, and is rarely the one that was meant. */
bool gid_is_configured(const struct ibv_gid_entry *entry);

struct in6_addr gid_address(const union ibv_gid *gid);
bool gid_is_own(const struct ibv_gid_entry *entry, const struct own_addresses *own);

/* The entry of `port` with `index`, or with `index` below 0 the best: RoCE v2 before v1, and then the node's
 * own address, IPv4, routable IPv6, link-local. NULL if there is none. */
const struct ibv_gid_entry *gid_choose(const struct ibv_gid_entry *table, size_t count, unsigned port,
                                       int index, const struct own_addresses *own);

/* The length of the prefix that the entry's neighbours share, with IPv4 counted as mapped. 128 if unknown. */
unsigned gid_subnet_bits(const struct ibv_gid_entry *entry);
unsigned gid_common_bits(const union ibv_gid *a, const union ibv_gid *b);

const char *gid_type_name(unsigned type);
void gid_format(const union ibv_gid *gid, char text[INET6_ADDRSTRLEN]);

#endif
