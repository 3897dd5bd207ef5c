/* Which of one end's rails goes with which of the other's. It is a guess, which the HELLO exchange tests. */
#include "plugin/rdma/endpoint.h"

/* The parts of a pair's score. Higher bits matter more. */
enum score {
    SCORE_POSSIBLE = 1,
    SCORE_SAME_RANK = 2,
    SCORE_COMMON_BIT = 4, /* For each leading bit that the addresses share. */
    SCORE_BOTH_OWN = 1 << 10,
    SCORE_SAME_SUBNET = 1 << 11,
    SCORE_NOT_MISSED = 1 << 12,
    SCORE_REACHED = 1 << 13
};

static bool share_subnet(const struct endpoint_rail *a, const struct endpoint_rail *b)
{
    return path_may_exist(&a->port, &b->port) &&
           gid_common_bits(&a->port.gid, &b->port.gid) >= b->subnet_bits;
}

static bool has_subnet_in(const struct endpoint_rail *rail, const struct endpoint *other)
{
    for (unsigned i = 0; i < other->rail_count; i++)
        if (share_subnet(rail, &other->rails[i]))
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

static unsigned score_of(const struct endpoint *offer, unsigned offered, const struct endpoint *answer,
                         unsigned answering)
{
    const struct endpoint_rail *a = &offer->rails[offered];
    const struct endpoint_rail *b = &answer->rails[answering];
    if (!a->in_use || !b->is_active || !path_may_exist(&a->port, &b->port) || is_taken(a, offer, answer) ||
        is_taken(b, offer, answer))
        return 0;
    /* Where rails have subnets of their own, there is rarely a route from one to another. */
    bool same_subnet = share_subnet(a, b);
    if (!same_subnet && (has_subnet_in(a, answer) || has_subnet_in(b, offer)))
        return 0;
    return SCORE_POSSIBLE + (offered == answering ? SCORE_SAME_RANK : 0) +
           (same_subnet ? SCORE_SAME_SUBNET
                        : SCORE_COMMON_BIT * gid_common_bits(&a->port.gid, &b->port.gid)) +
           (a->is_own && b->is_own ? SCORE_BOTH_OWN : 0) +
           (a->reached >> answering & 1  ? SCORE_REACHED
            : a->missed >> answering & 1 ? 0
                                         : SCORE_NOT_MISSED);
}

static bool add_best_pair(const struct endpoint *offer, struct endpoint *answer)
{
    unsigned best = 0;
    struct endpoint_rail *rail = NULL;
    uint8_t partner = 0;
    for (uint8_t offered = 0; offered < offer->rail_count; offered++) {
        for (unsigned answering = 0; answering < answer->rail_count; answering++) {
            unsigned score = score_of(offer, offered, answer, answering);
            if (score > best) {
                best = score;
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
