/* The RDMA link's part of an offer or an answer: one end of a connection. On the wire the fields follow each
 * other in this order, little-endian, with one byte each for the MTU, a flag or a count. A rail that isn't in
 * use has no queue pairs there. */
#ifndef DTF_RDMA_ENDPOINT_H
#define DTF_RDMA_ENDPOINT_H

#include "plugin/transfer/wire.h"
#include "verbs/path.h"

/* Queue pair and packet sequence numbers have 24 bits. */
#define ENDPOINT_NUMBER_MASK 0xffffffU
#define ENDPOINT_MAX_PAIRS (WIRE_MAX_LANES / WIRE_MAX_RAILS)

struct endpoint_rail {
    struct port_address port;
    uint16_t rate;
    uint8_t subnet_bits;
    bool is_own;
    bool is_active;
    struct in6_addr cm_address;
    uint16_t cm_service; /* 0 for a rail that doesn't use librdmacm. */
    rail_set reached;    /* In an offer: the answering end's rails that this one has reached before, */
    rail_set missed;     /* and those that it failed to reach. */
    uint8_t partner;     /* In an answer: the offer's rail that it is paired with. */
    bool in_use;
    struct {
        uint32_t qp_number;
        uint32_t first_psn;
    } pairs[ENDPOINT_MAX_PAIRS];
};

/* Lane number r * pair_count + p is queue pair p of the offer's rail r. */
struct endpoint {
    uint8_t pair_count; /* Of each rail. */
    uint8_t rail_count;
    struct endpoint_rail rails[WIRE_MAX_RAILS];
};

void endpoint_write(struct writer *writer, const struct endpoint *endpoint);
dtf_code endpoint_read(struct reader *reader, struct endpoint *endpoint, dtf_error *error);

/* pairing.c: sets `in_use` and `partner` of the answer's active rails. Returns the number of pairs. */
unsigned pairing_match(const struct endpoint *offer, struct endpoint *answer);

#endif
