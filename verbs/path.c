#include "verbs/path.h"

#include "base/error.h"

#include <errno.h>
#include <string.h>

#define HOP_LIMIT 255

static bool is_ipv4(const union ibv_gid *gid)
{
    struct in6_addr address = gid_address(gid);
    return IN6_IS_ADDR_V4MAPPED(&address);
}

bool path_may_exist(const struct port_address *a, const struct port_address *b)
{
    return a->gid_type == b->gid_type && is_ipv4(&a->gid) == is_ipv4(&b->gid);
}

dtf_code path_check(const struct port *port, const struct port_address *remote, dtf_error *error)
{
    if (path_may_exist(&(struct port_address){.gid = port->gid.gid, .gid_type = (uint8_t)port->gid.gid_type},
                       remote))
        return DTF_OK;
    char ours[INET6_ADDRSTRLEN];
    char theirs[INET6_ADDRSTRLEN];
    gid_format(&port->gid.gid, ours);
    gid_format(&remote->gid, theirs);
    return error_set(
        error, DTF_FAILED_PRECONDITION,
        "%s port %u has the %s GID %s, and the other end the %s GID %s; choose GIDs of the same type with "
        "\"devices\" and \"gid_index\"",
        port->name, port->number, gid_type_name(port->gid.gid_type), ours, gid_type_name(remote->gid_type),
        theirs);
}

struct ibv_ah_attr path_route(const struct port *port, const struct port_address *remote)
{
    /* InfiniBand addresses by LID within a subnet. RoCE has only GIDs. */
    bool by_lid = port->gid.gid_type == IBV_GID_TYPE_IB && !(port->attributes.flags & IBV_QPF_GRH_REQUIRED) &&
                  port->gid.gid.global.subnet_prefix == remote->gid.global.subnet_prefix;
    struct ibv_ah_attr route = {.dlid = remote->lid, .is_global = !by_lid, .port_num = port->number};
    if (!by_lid)
        route.grh = (struct ibv_global_route){
            .dgid = remote->gid, .sgid_index = (uint8_t)port->gid.gid_index, .hop_limit = HOP_LIMIT};
    return route;
}

dtf_code path_resolve(const struct port *port, struct ibv_ah_attr route, dtf_error *error)
{
    struct ibv_ah *handle = ibv_create_ah(port->pd, &route);
    if (handle) {
        ibv_destroy_ah(handle);
        return DTF_OK;
    }
    const char *cause = strerror(errno);
    char remote[INET6_ADDRSTRLEN];
    gid_format(&route.grh.dgid, remote);
    return error_set(error, DTF_UNAVAILABLE, "find a route to %s: %s", remote, cause);
}
