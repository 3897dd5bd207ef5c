#include "verbs/gid.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

static struct in6_addr mapped(struct in_addr ipv4)
{
    struct in6_addr address = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    memcpy(&address.s6_addr[12], &ipv4, sizeof ipv4);
    return address;
}

/* False for another family than IPv4 and IPv6. */
static bool address_of(const struct sockaddr *socket, struct in6_addr *address)
{
    if (socket && socket->sa_family == AF_INET)
        *address = mapped(((const struct sockaddr_in *)socket)->sin_addr);
    else if (socket && socket->sa_family == AF_INET6)
        *address = ((const struct sockaddr_in6 *)socket)->sin6_addr;
    else
        return false;
    return true;
}

void own_addresses_resolve(const char *host, struct own_addresses *own)
{
    own->count = 0;
    struct addrinfo *found;
    if (!host || getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return;
    for (const struct addrinfo *at = found; at && own->count < OWN_MAX_ADDRESSES; at = at->ai_next)
        own->count += address_of(at->ai_addr, &own->list[own->count]);
    freeaddrinfo(found);
}

struct in6_addr gid_address(const union ibv_gid *gid)
{
    struct in6_addr address;
    memcpy(&address, gid->raw, sizeof address);
    return address;
}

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

bool gid_is_configured(const struct ibv_gid_entry *entry)
{
    struct in6_addr address = gid_address(&entry->gid);
    return entry->gid_type == IBV_GID_TYPE_IB || !IN6_IS_ADDR_LINKLOCAL(&address);
}

bool gid_is_own(const struct ibv_gid_entry *entry, const struct own_addresses *own)
{
    for (size_t i = 0; entry->gid_type != IBV_GID_TYPE_IB && i < own->count; i++)
        if (memcmp(entry->gid.raw, &own->list[i], sizeof entry->gid.raw) == 0)
            return true;
    return false;
}

static int score(const struct ibv_gid_entry *entry, const struct own_addresses *own)
{
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return 0;
    struct in6_addr address = gid_address(&entry->gid);
    int reach = gid_is_own(entry, own)           ? 3
                : IN6_IS_ADDR_V4MAPPED(&address) ? 2
                                                 : !IN6_IS_ADDR_LINKLOCAL(&address);
    return reach + (entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? 4 : 0);
}

const struct ibv_gid_entry *gid_choose(const struct ibv_gid_entry *table, size_t count, unsigned port,
                                       int index, const struct own_addresses *own)
{
    const struct ibv_gid_entry *best = NULL;
    for (const struct ibv_gid_entry *entry = table; entry < table + count; entry++)
        if (entry->port_num == port && (index < 0 || entry->gid_index == (unsigned)index) &&
            (!best || score(entry, own) > score(best, own)))
            best = entry;
    return best;
}

unsigned gid_subnet_bits(const struct ibv_gid_entry *entry)
{
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return GID_BITS / 2;
    struct ifaddrs *list;
    if (getifaddrs(&list) != 0)
        return GID_BITS;
    unsigned host_bits = 0;
    for (const struct ifaddrs *at = list; at && host_bits == 0; at = at->ifa_next) {
        struct in6_addr address;
        struct in6_addr mask;
        if (!address_of(at->ifa_addr, &address) || memcmp(&address, entry->gid.raw, sizeof address) != 0 ||
            !address_of(at->ifa_netmask, &mask))
            continue;
        while (host_bits < GID_BITS && !(mask.s6_addr[15 - host_bits / 8] >> host_bits % 8 & 1))
            host_bits++;
    }
    freeifaddrs(list);
    return GID_BITS - host_bits;
}

unsigned gid_common_bits(const union ibv_gid *a, const union ibv_gid *b)
{
    unsigned bits = 0;
    while (bits < GID_BITS && !((a->raw[bits / 8] ^ b->raw[bits / 8]) & 0x80 >> bits % 8))
        bits++;
    return bits;
}

const char *gid_type_name(unsigned type)
{
    return type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : type == IBV_GID_TYPE_ROCE_V1 ? "RoCE v1" : "InfiniBand";
}

void gid_format(const union ibv_gid *gid, char text[INET6_ADDRSTRLEN])
{
    struct in6_addr address = gid_address(gid);
    if (IN6_IS_ADDR_V4MAPPED(&address))
        inet_ntop(AF_INET, &address.s6_addr[12], text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, &address, text, INET6_ADDRSTRLEN);
}
