#include "verbs/gid.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

ssize_t gids_read(struct ibv_context *context, unsigned port_count, struct ibv_gid_entry **gids)
{
    size_t capacity = 1;
    struct ibv_port_attr attributes;
    for (unsigned number = 1; number <= port_count; number++)
        if (ibv_query_port(context, (uint8_t)number, &attributes) == 0)
            capacity += (size_t)attributes.gid_tbl_len;
    *gids = calloc(capacity, sizeof **gids);
    return *gids ? ibv_query_gid_table(context, *gids, capacity, 0) : -ENOMEM;
}

struct in6_addr gid_address(const union ibv_gid *gid)
{
    struct in6_addr address;
    memcpy(&address, gid->raw, sizeof address);
    return address;
}

bool gid_is_ipv4(const union ibv_gid *gid)
{
    struct in6_addr address = gid_address(gid);
    return IN6_IS_ADDR_V4MAPPED(&address);
}

bool gid_is_link_local(const union ibv_gid *gid)
{
    struct in6_addr address = gid_address(gid);
    return gid_is_ipv4(gid) ? gid->raw[12] == 169 && gid->raw[13] == 254 : IN6_IS_ADDR_LINKLOCAL(&address);
}

uint16_t gid_flid(const union ibv_gid *gid)
{
    return (uint16_t)(gid->raw[4] << 8 | gid->raw[5]);
}

unsigned gid_preference(const union ibv_gid *gid, unsigned type)
{
    if (type == IBV_GID_TYPE_IB)
        return GID_MAX_PREFERENCE;
    return 4U * !gid_is_link_local(gid) + 2U * (type == IBV_GID_TYPE_ROCE_V2) + gid_is_ipv4(gid);
}

unsigned gid_common_bits(const union ibv_gid *a, const union ibv_gid *b)
{
    uint64_t high = be64toh(a->global.subnet_prefix ^ b->global.subnet_prefix);
    uint64_t low = be64toh(a->global.interface_id ^ b->global.interface_id);
    return (unsigned)(high ? __builtin_clzll(high) : low ? 64 + __builtin_clzll(low) : GID_BITS);
}

const char *gid_type_name(unsigned type)
{
    return type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : type == IBV_GID_TYPE_ROCE_V1 ? "RoCE v1" : "InfiniBand";
}

struct gid_text gid_format(const union ibv_gid *gid)
{
    struct gid_text result;
    bool is_ipv4 = gid_is_ipv4(gid);
    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &gid->raw[is_ipv4 ? 12 : 0], result.text, sizeof result.text);
    return result;
}
