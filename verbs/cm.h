/* Asking librdmacm for a route. It knows the class that the site has set up for RDMA: on RoCE the port's
 * default type of service, and on InfiniBand the subnet manager's path record. Queue pairs are connected
 * without it. */
#ifndef DTF_VERBS_CM_H
#define DTF_VERBS_CM_H

#include "verbs/facts.h"

#include <dtf/error.h>

struct cm_question {
    char device[IBV_SYSFS_NAME_MAX];
    uint8_t port;
    struct in6_addr from;
    struct in6_addr to;
    uint32_t netdev; /* For link-local addresses. */
};

struct cm_route {
    uint8_t service_level;
    uint8_t traffic_class;
    uint16_t lid; /* On InfiniBand: the destination's, or a router's. */
    union ibv_gid destination;
};

/* Where a host has several IPoIB interfaces in one subnet, an address may resolve to another of its ports
 * than the one that has the queue pair. Then `known` is the LID to use. */
static inline uint16_t cm_route_lid(const struct cm_route *route, const union ibv_gid *gid, uint16_t known)
{
    return route->destination.global.interface_id == gid->global.interface_id ? route->lid : known;
}

dtf_code cm_check(dtf_error *error);

/* Any thread. Blocks, for a few seconds at most. */
dtf_code cm_find_route(const struct cm_question *question, struct cm_route *route, dtf_error *error);

#endif
