#include "verbs/path.h"

#include "base/macros.h"

#include <string.h>

#define HOP_LIMIT 255

bool path_may_exist(const struct port_gid *a, const struct port_gid *b)
{
    return a->type == b->type && gid_is_ipv4(&a->gid) == gid_is_ipv4(&b->gid) &&
           (a->type == IBV_GID_TYPE_IB || gid_is_link_local(&a->gid) == gid_is_link_local(&b->gid));
}

bool path_is_within_subnet(const struct port_gid *a, const struct port_gid *b)
{
    /* An InfiniBand prefix ends with the subnet's number. The FLID before it differs from switch to switch.
     */
    if (a->type == IBV_GID_TYPE_IB && (gid_flid(&a->gid) || gid_flid(&b->gid)))
        return memcmp(&a->gid.raw[6], &b->gid.raw[6], 2) == 0;
    return gid_common_bits(&a->gid, &b->gid) >= MAX(a->subnet_bits, b->subnet_bits);
}

struct ibv_ah_attr path_route(struct path_end ours, struct path_end theirs)
{
    /* InfiniBand addresses by LID within a subnet. RoCE has only GIDs. */
    bool is_infiniband = ours.gid->type == IBV_GID_TYPE_IB;
    bool is_local = is_infiniband && path_is_within_subnet(ours.gid, theirs.gid);
    uint16_t flid = is_infiniband && !is_local ? gid_flid(&theirs.gid->gid) : 0;
    struct ibv_ah_attr route = {.dlid = flid ? flid : theirs.port->lid,
                                .is_global = !is_local || ours.port->needs_grh || theirs.port->needs_grh,
                                .port_num = ours.port->number};
    if (route.is_global)
        route.grh = (struct ibv_global_route){
            .dgid = theirs.gid->gid, .sgid_index = ours.gid->index, .hop_limit = HOP_LIMIT};
    return route;
}
