/* The RDMA link's part of an offer or an answer: one end of a session. On the wire the fields follow each
 * other in this order, little-endian, with one byte each for the MTU and the count of lanes. */
#ifndef DTF_RDMA_ENDPOINT_H
#define DTF_RDMA_ENDPOINT_H

#include "plugin/transfer/wire.h"
#include "verbs/path.h"

/* Queue pair and packet sequence numbers have 24 bits. */
#define ENDPOINT_NUMBER_MASK 0xffffffU

struct endpoint {
    struct port_address port;
    struct in6_addr cm_address;
    uint16_t cm_service; /* 0 for an end that doesn't use librdmacm. */
    unsigned lane_count;
    struct {
        uint32_t qp_number;
        uint32_t first_psn;
    } lanes[WIRE_MAX_LANES];
};

void endpoint_write(struct writer *writer, const struct endpoint *endpoint);
dtf_code endpoint_read(struct reader *reader, struct endpoint *endpoint, dtf_error *error);

#endif
