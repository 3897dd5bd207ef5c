#include "verbs/facts.h"

#include "base/macros.h"
#include "verbs/device_list.h"

#include <string.h>

bool facts_gid_is_ours(const struct ibv_gid_entry *entry, const struct host_addresses *host)
{
    return entry->gid_type == IBV_GID_TYPE_IB || host_addresses_find(host, &entry->gid);
}

/* Its address on IPoIB, the node's own if it has that. With a `pkey` of 0, in any partition. */
static const struct host_address *ipoib_address(const union ibv_gid *gid, unsigned pkey,
                                                const struct host_addresses *host)
{
    const struct host_address *best = NULL;
    for (size_t i = 0; i < host->count; i++) {
        const struct host_address *at = &host->list[i];
        if (at->guid && at->guid == gid->global.interface_id && (!pkey || !((at->pkey ^ pkey) & PKEY_BASE)) &&
            (!best || at->is_own > best->is_own))
            best = at;
    }
    return best;
}

static unsigned gid_score(const struct port_gid *gid)
{
    unsigned preference = gid_preference(&gid->gid, gid->type);
    /* The node's own address comes before the other family's, but not before RoCE v2. */
    return (preference >> 1) << 2 | (unsigned)gid->is_own << 1 | (preference & 1);
}

static void insert_gid(struct port_facts *facts, const struct port_gid *gid)
{
    unsigned at = 0;
    for (; at < facts->gid_count && gid_score(&facts->gids[at]) >= gid_score(gid); at++)
        if (facts->gids[at].type == gid->type && gid_equals(&facts->gids[at].gid, &gid->gid))
            return;
    if (at == PORT_MAX_GIDS)
        return;
    facts->gid_count += facts->gid_count < PORT_MAX_GIDS;
    memmove(facts->gids + at + 1, facts->gids + at, (facts->gid_count - at - 1) * sizeof *gid);
    memcpy(&facts->gids[at], gid, sizeof *gid);
}

void facts_add_gids(struct port_facts *facts, const struct ibv_gid_entry *table, size_t count,
                    const struct port_options *wanted, const struct host_addresses *host)
{
    for (size_t i = 0; i < count; i++) {
        const struct ibv_gid_entry *entry = &table[i];
        bool is_infiniband = entry->gid_type == IBV_GID_TYPE_IB;
        /* InfiniBand's further GIDs are aliases, except one for other subnets. */
        bool is_wanted = wanted->gid_index >= 0
                             ? entry->gid_index == (unsigned)wanted->gid_index
                             : !is_infiniband || entry->gid_index == 0 || gid_flid(&entry->gid);
        if (entry->port_num != facts->number || !is_wanted || entry->gid_index > UINT8_MAX ||
            !facts_gid_is_ours(entry, host))
            continue;
        const struct host_address *address =
            is_infiniband ? ipoib_address(&entry->gid, 0, host) : host_addresses_find(host, &entry->gid);
        struct port_gid gid;
        memset(&gid, 0, sizeof gid);
        gid.gid = entry->gid;
        gid.type = (uint8_t)entry->gid_type;
        gid.subnet_bits = is_infiniband || !address ? GID_BITS / 2 : address->subnet_bits;
        gid.is_own = address && address->is_own;
        gid.index = (uint8_t)entry->gid_index;
        gid.netdev = entry->ndev_ifindex;
        insert_gid(facts, &gid);
    }
}

/* The partition that has the node's own address, one that has another, a full membership, a limited one. */
#define PARTITION_RANKS 4

static unsigned partition_rank(unsigned key, const struct host_address *address)
{
    if (address && address->is_own)
        return 0;
    return !(key & PKEY_FULL_MEMBER) ? 3 : address ? 1 : 2;
}

void facts_add_partitions(struct port_facts *facts, const uint16_t *table, size_t count,
                          const struct port_options *wanted, const struct host_addresses *host)
{
    for (unsigned rank = 0; rank < PARTITION_RANKS; rank++) {
        for (size_t i = 0; i < count && facts->partition_count < PORT_MAX_PARTITIONS; i++) {
            bool is_wanted = wanted->pkey >= 0 ? !((table[i] ^ wanted->pkey) & PKEY_BASE)
                                               : wanted->pkey_index < 0 || i == (size_t)wanted->pkey_index;
            if (!is_wanted || !(table[i] & PKEY_BASE))
                continue;
            const struct host_address *address =
                facts->is_infiniband ? ipoib_address(&facts->gids[0].gid, table[i], host) : NULL;
            if (partition_rank(table[i], address) == rank)
                facts->partitions[facts->partition_count++] =
                    (struct partition){table[i], (uint16_t)i, address ? address->address : in6addr_any};
        }
    }
}

bool facts_are_configured(const struct port_facts *facts)
{
    return facts->gid_count > 0 && (facts->is_infiniband || !gid_is_link_local(&facts->gids[0].gid));
}

bool facts_have_own_address(const struct port_facts *facts)
{
    return facts->gid_count > 0 && facts->gids[0].is_own;
}

void facts_mark_secondary(struct port_facts *const *ports, unsigned count, const struct port_options *wanted)
{
    unsigned beside = 0;
    for (unsigned i = 0; i < count; i++)
        beside += ports[i]->is_beside_gpu;
    bool has_roles = 2 * beside > count && !device_list_picks(wanted->devices);
    for (unsigned i = 0; i < count; i++)
        ports[i]->is_secondary = has_roles && !ports[i]->is_beside_gpu;
}

/* Ports of one grade are used together. */
static unsigned grade(const struct port_facts *facts)
{
    if (!facts_are_usable(facts))
        return !facts->is_secondary;
    return 1U << 18 | (unsigned)facts_are_configured(facts) << 17 | (unsigned)facts->rate << 1 |
           !facts->is_secondary;
}

bool facts_are_better(const struct port_facts *a, const struct port_facts *b)
{
    if (grade(a) != grade(b))
        return grade(a) > grade(b);
    if (facts_have_own_address(a) != facts_have_own_address(b))
        return facts_have_own_address(a);
    /* The order in which devices are listed differs between hosts; their names rarely do. */
    int order = strverscmp(a->name, b->name);
    return order != 0 ? order < 0 : a->number < b->number;
}

unsigned facts_select(const struct port_facts *ports, unsigned count, unsigned most)
{
    unsigned selected = 0;
    for (unsigned i = 0; i < count; i++) {
        unsigned better = 0;
        bool is_outclassed = !facts_are_usable(&ports[i]);
        for (unsigned other = 0; other < count; other++) {
            better += facts_are_better(&ports[other], &ports[i]);
            is_outclassed |= grade(&ports[other]) > grade(&ports[i]);
        }
        selected |= (unsigned)(!is_outclassed && better < most) << i;
    }
    return selected;
}
