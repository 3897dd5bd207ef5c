#include "plugin/rdma/pairing.h"

/* The parts of a pair's score. Higher bits matter more. */
enum merit {
    MERIT_POSSIBLE = 1,
    MERIT_SAME_RANK = 2,
    MERIT_COMMON_BIT = 4, /* For each leading bit that the addresses share. */
    MERIT_BOTH_OWN = 1 << 10,
    MERIT_NEIGHBOURS = 1 << 11,
    MERIT_NOT_MISSED = 1 << 12,
    MERIT_REACHED = 1 << 13
};

static bool are_neighbours(const struct endpoint_rail *a, const struct endpoint_rail *b)
{
    return path_may_exist(&a->port, &b->port) &&
           gid_common_bits(&a->port.gid, &b->port.gid) >= b->subnet_bits;
}

static bool has_neighbour(const struct endpoint_rail *rail, const struct endpoint *other)
{
    for (unsigned i = 0; i < other->rail_count; i++)
        if (are_neighbours(rail, &other->rails[i]))
            return true;
    return false;
}

/* Two ends on one host list the same ports, and a cable is worth using once. */
static bool is_taken(const struct endpoint_rail *rail, const struct endpoint *offer,
                     const struct endpoint *answer)
{
    for (const struct endpoint_rail *at = answer->rails; at < answer->rails + answer->rail_count; at++)
        if (at->in_use && (gid_common_bits(&rail->port.gid, &at->port.gid) == GID_BITS ||
                           gid_common_bits(&rail->port.gid, &offer->rails[at->partner].port.gid) == GID_BITS))
            return true;
    return false;
}

static unsigned merit_of(const struct endpoint *offer, unsigned offered, const struct endpoint *answer,
                         unsigned answering)
{
    const struct endpoint_rail *a = &offer->rails[offered];
    const struct endpoint_rail *b = &answer->rails[answering];
    if (!a->in_use || !b->is_active || !path_may_exist(&a->port, &b->port) || is_taken(a, offer, answer) ||
        is_taken(b, offer, answer))
        return 0;
    /* Where rails have subnets of their own, there is rarely a route from one to another. */
    bool neighbours = are_neighbours(a, b);
    if (!neighbours && (has_neighbour(a, answer) || has_neighbour(b, offer)))
        return 0;
    return MERIT_POSSIBLE + (offered == answering ? MERIT_SAME_RANK : 0) +
           (neighbours ? MERIT_NEIGHBOURS : MERIT_COMMON_BIT * gid_common_bits(&a->port.gid, &b->port.gid)) +
           (a->is_own && b->is_own ? MERIT_BOTH_OWN : 0) +
           (a->reached >> answering & 1  ? MERIT_REACHED
            : a->missed >> answering & 1 ? 0
                                         : MERIT_NOT_MISSED);
}

static bool add_best_pair(const struct endpoint *offer, struct endpoint *answer)
{
    unsigned best = 0;
    struct endpoint_rail *rail = NULL;
    uint8_t partner = 0;
    for (uint8_t offered = 0; offered < offer->rail_count; offered++) {
        for (unsigned answering = 0; answering < answer->rail_count; answering++) {
            unsigned merit = merit_of(offer, offered, answer, answering);
            if (merit > best) {
                best = merit;
                rail = &answer->rails[answering];
                partner = offered;
            }
        }
    }
    if (rail) {
        rail->in_use = true;
        rail->partner = partner;
    }
    return rail != NULL;
}

unsigned pairing_match(const struct endpoint *offer, struct endpoint *answer)
{
    unsigned count = 0;
    while (add_best_pair(offer, answer))
        count++;
    return count;
}
