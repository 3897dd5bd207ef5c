/* GIDs, and their kinds. Indexes differ between hosts, so a GID is chosen by its type and address. */
#ifndef DTF_VERBS_GID_H
#define DTF_VERBS_GID_H

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>

#define GID_BITS 128

/* Gives the GIDs of all a device's ports, to be freed, and their count or a negative errno. */
ssize_t gids_read(struct ibv_context *context, unsigned port_count, struct ibv_gid_entry **gids);

struct in6_addr gid_address(const union ibv_gid *gid);
bool gid_is_ipv4(const union ibv_gid *gid);
/* In fe80::/10 or 169.254/16. A RoCE port gets such an address by itself, so it is rarely the one meant. */
bool gid_is_link_local(const union ibv_gid *gid);
/* The LID by which other InfiniBand subnets reach it through a router, or 0. */
uint16_t gid_flid(const union ibv_gid *gid);

#define GID_MAX_PREFERENCE 7
/* Higher is better: not link-local, then RoCE v2 before v1, then IPv4 before IPv6. */
unsigned gid_preference(const union ibv_gid *gid, unsigned type);

unsigned gid_common_bits(const union ibv_gid *a, const union ibv_gid *b);

static inline bool gid_equals(const union ibv_gid *a, const union ibv_gid *b)
{
    return gid_common_bits(a, b) == GID_BITS;
}

const char *gid_type_name(unsigned type);

struct gid_text {
    char text[INET6_ADDRSTRLEN];
};

struct gid_text gid_format(const union ibv_gid *gid);

#endif
