/* The RDMA link's part of an offer or an answer. endpoint.c has the order of the fields on the wire, which
 * are little-endian. */
#ifndef DTF_RDMA_ENDPOINT_H
#define DTF_RDMA_ENDPOINT_H

#include "plugin/rdma/pairing.h"

/* Queue pair and packet sequence numbers have 24 bits. */
#define ENDPOINT_NUMBER_MASK 0xffffffU
#define ENDPOINT_MAX_PAIRS (WIRE_MAX_LANES / WIRE_MAX_BUNDLES)
/* More of a device's name would not let the largest endpoint fit a record. */
#define ENDPOINT_MAX_NAME 24

enum bundle_status {
    BUNDLE_ABSENT, /* In an answer: the end lacks that pairing, would choose another, or has no room. */
    BUNDLE_READY,
    BUNDLE_NO_ROUTE /* In an answer only. */
};

/* One that isn't ready has only its status on the wire. */
struct endpoint_bundle {
    uint8_t status;
    struct pairing pairing;
    struct in6_addr address; /* On IPoIB, or zeros. */
    struct {
        uint32_t qp_number;
        uint32_t first_psn;
    } pairs[ENDPOINT_MAX_PAIRS];
};

/* Lane number b * pair_count + p is queue pair p of bundle b. */
struct endpoint {
    uint8_t pair_count;
    /* The offering end doesn't know the other's ports yet. It has one bundle, of whose pairing only its own
     * rail and the partition count. The answer takes it if those are the best pairing's. */
    bool is_blind;
    uint8_t most_rails; /* In an answer: how many it uses for one peer. */
    uint8_t port_count;
    struct port_facts ports[WIRE_MAX_RAILS];
    struct endpoint_bundle bundles[WIRE_MAX_BUNDLES];
};

void endpoint_write(struct writer *writer, const struct endpoint *endpoint);
dtf_code endpoint_read(struct reader *reader, struct endpoint *endpoint, dtf_error *error);

static inline struct port_list endpoint_ports(const struct endpoint *endpoint)
{
    return (struct port_list){endpoint->ports, endpoint->port_count};
}

#endif
