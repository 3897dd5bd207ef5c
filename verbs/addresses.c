#include "verbs/addresses.h"

#include <ifaddrs.h>
#include <net/ethernet.h>
#include <net/if_arp.h>
#include <netdb.h>
#include <netpacket/packet.h>
#include <stdlib.h>
#include <string.h>

/* An IPoIB hardware address ends with the port's GUID, and its broadcast address holds the partition key. */
#define IPOIB_ADDRESS_SIZE 20
#define IPOIB_GUID_AT 12
#define IPOIB_PKEY_AT 8

/* False for another family than IPv4 and IPv6. */
static bool address_of(const struct sockaddr *socket, struct in6_addr *address)
{
    if (socket && socket->sa_family == AF_INET) {
        *address = (struct in6_addr){.s6_addr = {[10] = 0xff, [11] = 0xff}};
        memcpy(&address->s6_addr[12], &((const struct sockaddr_in *)socket)->sin_addr, sizeof(in_addr_t));
    } else if (socket && socket->sa_family == AF_INET6) {
        *address = ((const struct sockaddr_in6 *)socket)->sin6_addr;
    } else {
        return false;
    }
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

/* NULL unless it is a hardware address of that kind. getifaddrs has room for longer ones than the struct. */
static const uint8_t *hardware_address(const struct sockaddr *socket, unsigned type, size_t size)
{
    const struct sockaddr_ll *link = (const struct sockaddr_ll *)socket;
    bool matches =
        socket && socket->sa_family == AF_PACKET && link->sll_hatype == type && link->sll_halen == size;
    return matches ? (const uint8_t *)socket + offsetof(struct sockaddr_ll, sll_addr) : NULL;
}

static void find_ipoib_port(const struct ifaddrs *list, const char *name, struct host_address *entry)
{
    /* The interfaces come before their addresses. */
    for (const struct ifaddrs *at = list; at && (!at->ifa_addr || at->ifa_addr->sa_family == AF_PACKET);
         at = at->ifa_next) {
        const uint8_t *own = hardware_address(at->ifa_addr, ARPHRD_INFINIBAND, IPOIB_ADDRESS_SIZE);
        const uint8_t *all = hardware_address(at->ifa_broadaddr, ARPHRD_INFINIBAND, IPOIB_ADDRESS_SIZE);
        if (own && all && strcmp(at->ifa_name, name) == 0) {
            memcpy(&entry->guid, own + IPOIB_GUID_AT, sizeof entry->guid);
            entry->pkey = (uint16_t)(all[IPOIB_PKEY_AT] << 8 | all[IPOIB_PKEY_AT + 1]);
        }
    }
}

static bool describe(const struct ifaddrs *list, const struct ifaddrs *at, struct host_address *entry)
{
    const uint8_t *mac = hardware_address(at->ifa_addr, ARPHRD_ETHER, ETH_ALEN);
    struct in6_addr mask;
    if (mac) {
        entry->address = (struct in6_addr){
            .s6_addr = {0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}};
        entry->subnet_bits = 64;
        return true;
    }
    if (!address_of(at->ifa_addr, &entry->address) || !address_of(at->ifa_netmask, &mask))
        return false;
    entry->subnet_bits = at->ifa_addr->sa_family == AF_INET ? 80 : 0;
    for (size_t i = 0; i < sizeof mask.s6_addr; i++)
        entry->subnet_bits += (uint8_t)__builtin_popcount(mask.s6_addr[i]);
    if (!IN6_IS_ADDR_LINKLOCAL(&entry->address))
        find_ipoib_port(list, at->ifa_name, entry);
    return true;
}

bool host_addresses_read(const struct own_addresses *own, struct host_addresses *host)
{
    *host = (struct host_addresses){0};
    struct ifaddrs *list;
    if (getifaddrs(&list) != 0)
        return false;
    size_t capacity = 1;
    for (const struct ifaddrs *at = list; at; at = at->ifa_next)
        capacity++;
    host->list = calloc(capacity, sizeof *host->list);
    for (const struct ifaddrs *at = list; at && host->list; at = at->ifa_next) {
        struct host_address *entry = &host->list[host->count];
        if (!describe(list, at, entry))
            continue;
        for (size_t i = 0; i < own->count; i++)
            entry->is_own |= IN6_ARE_ADDR_EQUAL(&entry->address, &own->list[i]);
        host->count++;
    }
    freeifaddrs(list);
    return host->list != NULL;
}

const struct host_address *host_addresses_find(const struct host_addresses *host, const void *address)
{
    for (size_t i = 0; i < host->count; i++)
        if (memcmp(&host->list[i].address, address, sizeof(struct in6_addr)) == 0)
            return &host->list[i];
    return NULL;
}
