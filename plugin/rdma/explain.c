#include "plugin/rdma/explain.h"

#include "base/error.h"

/* More would push the remedy out of the message. */
#define MAX_LISTED_PORTS 3
#define MAX_LISTED_ATTEMPTS 7

#define APPEND(error, format, ...)                                                                           \
    error_format(error, (error)->code, "%s" format, (error)->message, __VA_ARGS__)

dtf_code explain_unusable(struct port_list ours, dtf_error *error)
{
    const struct port_facts *port = ours.ports;
    for (unsigned i = 1; i < ours.count && !port->is_active; i++)
        if (ours.ports[i].is_active)
            port = &ours.ports[i];
    return error_set(error, DTF_UNAVAILABLE, "%s port %u %s", port->name, port->number,
                     !port->is_active ? "is down; check its link with `rdma link`"
                     : port->gid_count == 0
                         ? "has no GID in this network namespace; give its network device an address"
                         : "is in no partition; check the subnet manager");
}

/* False if a port may yet come up, or get an address. */
static bool list_ports(struct port_list side, dtf_error *error)
{
    bool is_settled = true;
    for (unsigned i = 0; i < side.count; i++) {
        const struct port_facts *port = &side.ports[i];
        is_settled &= facts_are_usable(port);
        if (i == MAX_LISTED_PORTS)
            APPEND(error, " and %u more", side.count - i);
        if (i >= MAX_LISTED_PORTS)
            continue;
        APPEND(error, "%s %s port %u", i > 0 ? "," : "", port->name, port->number);
        if (facts_are_usable(port))
            APPEND(error, " (%s GID %s, pkey %#06x)", gid_type_name(port->gids[0].type),
                   gid_format(&port->gids[0].gid).text, port->partitions[0].key);
        else
            APPEND(error, " (%s)", port->is_active ? "no address or partition" : "is down");
    }
    return is_settled;
}

dtf_code explain_mismatch(struct port_list ours, struct port_list theirs, dtf_error *error)
{
    error_format(error, DTF_UNAVAILABLE, "no two active ports have a kind of GID and a partition in common:");
    bool is_settled = list_ports(ours, error);
    APPEND(error, "%s", ", and at the other end");
    is_settled &= list_ports(theirs, error);
    APPEND(error, "%s", "; compare `dtf doctor` at both ends");
    return error->code = is_settled ? DTF_FAILED_PRECONDITION : DTF_UNAVAILABLE;
}

dtf_code explain_attempts(struct port_list ours, const struct attempts *attempts, dtf_error *error)
{
    error_format(error, DTF_UNAVAILABLE, "tried");
    for (unsigned i = 0; i < attempts->count && i < MAX_LISTED_ATTEMPTS; i++) {
        const struct attempt *attempt = &attempts->list[i];
        const struct pairing *pairing = &attempt->pairing;
        const struct port_facts *port = &ours.ports[pairing->rails[OFFERING]];
        APPEND(error, "%s %s port %u, %s%s to %s", i > 0 ? ";" : "", port->name, port->number,
               pairing->gid_type == IBV_GID_TYPE_ROCE_V1 ? "RoCE v1 " : "",
               gid_format(&pairing->gids[OFFERING]).text, gid_format(&pairing->gids[ANSWERING]).text);
        if (pairing->partition != PKEY_BASE)
            APPEND(error, " in partition %#06x", pairing->partition);
        APPEND(error, " (%s)", attempt->cause);
    }
    if (attempts->count > MAX_LISTED_ATTEMPTS)
        APPEND(error, "; and %u more", attempts->count - MAX_LISTED_ATTEMPTS);
    APPEND(error, "%s", "; check that the fabric connects the two and passes full packets");
    return DTF_UNAVAILABLE;
}
