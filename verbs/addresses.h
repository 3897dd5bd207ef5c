/* The IP addresses of this network namespace, with IPv4 ones mapped into IPv6 as they are in a GID. */
#ifndef DTF_VERBS_ADDRESSES_H
#define DTF_VERBS_ADDRESSES_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

#define OWN_MAX_ADDRESSES 8

/* Those that the node's own name has. */
struct own_addresses {
    struct in6_addr list[OWN_MAX_ADDRESSES];
    size_t count;
};

/* Blocks on the resolver. A `host` that is NULL, or doesn't resolve, gives none. */
void own_addresses_resolve(const char *host, struct own_addresses *own);

struct host_address {
    struct in6_addr address;
    uint8_t subnet_bits;
    bool is_own;
    /* For an address on IPoIB, its port's GUID, as in a GID, and its partition key. Else zeros. */
    uint64_t guid;
    uint16_t pkey;
};

struct host_addresses {
    struct host_address *list; /* To be freed. */
    size_t count;
};

/* Includes the link-local address that each MAC address stands for, which is a GID even where IPv6 is off.
 * False if they can't be read. */
bool host_addresses_read(const struct own_addresses *own, struct host_addresses *host);

/* NULL if it is not ours. */
const struct host_address *host_addresses_find(const struct host_addresses *host, const void *address);

#endif
