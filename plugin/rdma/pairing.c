#include "plugin/rdma/pairing.h"

#include "base/macros.h"

#include <stdio.h>

/* How many pairings a round tries after one that has failed. */
#define SEARCH_WIDTH 4

/* Where the parts of a score begin. Higher bits matter more, and those from SCORE_PRIMARY up are its grade.
 */
enum score {
    SCORE_SAME_RANK = 0,
    SCORE_SAME_SLOT =
        1, /* A card that has left the bus shifts the others' names, but not their PCI addresses. */
    SCORE_COMMON_BITS = 2,
    SCORE_GID = 10,
    SCORE_SAME_ROLE = 13,
    SCORE_BOTH_OWN = 14,
    SCORE_SAME_SUBNET = 15,
    SCORE_PRIMARY = 16,
    SCORE_RATE = 17,
    SCORE_LIKELY = 33,
    SCORE_POSSIBLE = 34
};

#define SCORE(part, value) ((uint64_t)(value) << (part))

/* What depends on more than the two ports of a pairing. */
struct matcher {
    const struct port_list *sides;
    uint8_t ranks[SIDES][PORTS_MAX];
    bool has_neighbour[SIDES][PORTS_MAX][PORT_MAX_GIDS]; /* The other end has a GID in its subnet. */
};

static bool share_subnet(const struct port_gid *a, const struct port_gid *b)
{
    return path_may_exist(a, b) && path_is_within_subnet(a, b);
}

static bool has_subnet_in(const struct port_gid *gid, const struct port_list *other)
{
    for (const struct port_facts *port = other->ports; port < other->ports + other->count; port++)
        for (unsigned i = 0; i < port->gid_count; i++)
            if (share_subnet(gid, &port->gids[i]))
                return true;
    return false;
}

/* By name, among the ports of its kind. Those that are down count too, so that one of them shifts no other.
 */
static uint8_t rank_in(const struct port_facts *port, const struct port_list *side)
{
    uint8_t rank = 0;
    for (const struct port_facts *other = side->ports; other < side->ports + side->count; other++) {
        int order = strverscmp(other->name, port->name);
        rank += other->is_infiniband == port->is_infiniband && other->is_secondary == port->is_secondary &&
                (order != 0 ? order < 0 : other->number < port->number);
    }
    return rank;
}

static void matcher_init(struct matcher *matcher, const struct port_list sides[SIDES])
{
    *matcher = (struct matcher){.sides = sides};
    for (enum side side = 0; side < SIDES; side++) {
        for (unsigned rail = 0; rail < sides[side].count; rail++) {
            const struct port_facts *port = &sides[side].ports[rail];
            matcher->ranks[side][rail] = rank_in(port, &sides[side]);
            for (unsigned i = 0; i < port->gid_count; i++)
                matcher->has_neighbour[side][rail][i] = has_subnet_in(&port->gids[i], &sides[!side]);
        }
    }
}

static unsigned rail_of(const struct matcher *matcher, const struct match *match, enum side side)
{
    return (unsigned)(match->ends[side].port - matcher->sides[side].ports);
}

static bool is_likely(const struct matcher *matcher, const struct match *match, bool same_subnet)
{
    const struct path_end *ends = match->ends;
    /* Separate InfiniBand fabrics often keep the default prefix, but each has a subnet manager of its own. */
    if (ends[0].port->is_infiniband && same_subnet)
        return ends[0].port->manager_lid == ends[1].port->manager_lid;
    bool all_have_v2 = true;
    for (enum side side = 0; side < SIDES; side++) {
        /* Where rails have subnets of their own, there is rarely a route from one to another. */
        if (!same_subnet && matcher->has_neighbour[side][rail_of(matcher, match, side)]
                                                  [ends[side].gid - ends[side].port->gids])
            return false;
        all_have_v2 &= ends[side].port->gids[0].type == IBV_GID_TYPE_ROCE_V2;
    }
    if (ends[0].gid->type == IBV_GID_TYPE_ROCE_V1 && (all_have_v2 || !same_subnet))
        return false;
    return ends[0].port->is_infiniband || !gid_is_link_local(&ends[0].gid->gid);
}

/* 0 for one that can't work. */
static uint64_t score_of(const struct matcher *matcher, const struct match *match)
{
    const struct path_end *a = &match->ends[OFFERING];
    const struct path_end *b = &match->ends[ANSWERING];
    unsigned keys[SIDES] = {match->partitions[OFFERING]->key, match->partitions[ANSWERING]->key};
    if (!a->port->is_active || !b->port->is_active || !path_may_exist(a->gid, b->gid) ||
        ((keys[0] ^ keys[1]) & PKEY_BASE) || !((keys[0] | keys[1]) & PKEY_FULL_MEMBER))
        return 0;
    bool same_subnet = path_is_within_subnet(a->gid, b->gid);
    unsigned preference = gid_preference(&a->gid->gid, a->gid->type);
    unsigned common_bits = same_subnet ? 0 : gid_common_bits(&a->gid->gid, &b->gid->gid);
    if (a->port->is_infiniband) {
        /* A router needs the FLIDs, and nothing else does. The rest of such a GID is a serial number. */
        preference =
            (gid_flid(&a->gid->gid) != 0) != same_subnet && (gid_flid(&b->gid->gid) != 0) != same_subnet;
        common_bits = 0;
    }
    return SCORE(SCORE_POSSIBLE, 1) | SCORE(SCORE_LIKELY, is_likely(matcher, match, same_subnet)) |
           SCORE(SCORE_RATE, MIN(a->port->rate, b->port->rate)) |
           SCORE(SCORE_PRIMARY, !a->port->is_secondary && !b->port->is_secondary) |
           SCORE(SCORE_SAME_SUBNET, same_subnet) | SCORE(SCORE_BOTH_OWN, a->gid->is_own && b->gid->is_own) |
           SCORE(SCORE_SAME_ROLE, a->port->is_secondary == b->port->is_secondary) |
           SCORE(SCORE_GID, preference) | SCORE(SCORE_COMMON_BITS, common_bits) |
           SCORE(SCORE_SAME_SLOT,
                 a->port->pci && a->port->pci == b->port->pci && a->port->number == b->port->number) |
           SCORE(SCORE_SAME_RANK, matcher->ranks[OFFERING][rail_of(matcher, match, OFFERING)] ==
                                      matcher->ranks[ANSWERING][rail_of(matcher, match, ANSWERING)]);
}

unsigned pairing_grade(uint64_t score)
{
    return (unsigned)(score >> SCORE_PRIMARY);
}

bool pairing_is_likely(uint64_t score)
{
    return score >> SCORE_LIKELY & 1;
}

bool pairing_equals(const struct pairing *a, const struct pairing *b)
{
    return memcmp(a->rails, b->rails, sizeof a->rails) == 0 && a->gid_type == b->gid_type &&
           a->partition == b->partition && memcmp(a->gids, b->gids, sizeof a->gids) == 0;
}

static const struct port_gid *find_gid(const struct port_facts *port, const union ibv_gid *gid, unsigned type)
{
    for (unsigned i = 0; i < port->gid_count; i++)
        if (port->gids[i].type == type && gid_equals(&port->gids[i].gid, gid))
            return &port->gids[i];
    return NULL;
}

static const struct partition *find_partition(const struct port_facts *port, unsigned key)
{
    for (unsigned i = 0; i < port->partition_count; i++)
        if (!((port->partitions[i].key ^ key) & PKEY_BASE))
            return &port->partitions[i];
    return NULL;
}

static bool find(const struct matcher *matcher, const struct pairing *pairing, struct match *match)
{
    for (enum side side = 0; side < SIDES; side++) {
        if (pairing->rails[side] >= matcher->sides[side].count)
            return false;
        const struct port_facts *port = &matcher->sides[side].ports[pairing->rails[side]];
        match->ends[side] = (struct path_end){port, find_gid(port, &pairing->gids[side], pairing->gid_type)};
        match->partitions[side] = find_partition(port, pairing->partition);
        if (!match->ends[side].gid || !match->partitions[side])
            return false;
    }
    match->score = score_of(matcher, match);
    return match->score != 0;
}

bool pairing_find(const struct port_list sides[SIDES], const struct pairing *pairing, struct match *match)
{
    struct matcher matcher;
    matcher_init(&matcher, sides);
    return find(&matcher, pairing, match);
}

static size_t index_of(const struct attempts *attempts, const struct pairing *pairing)
{
    size_t at = 0;
    while (at < attempts->count && !pairing_equals(&attempts->list[at].pairing, pairing))
        at++;
    return at;
}

void attempts_add(struct attempts *attempts, const struct pairing *pairing, const char *cause)
{
    size_t at = index_of(attempts, pairing);
    if (at == MAX_ATTEMPTS) {
        /* The oldest that never worked makes room. */
        size_t oldest = 0;
        while (oldest + 1 < MAX_ATTEMPTS && attempts->list[oldest].has_worked)
            oldest++;
        at = --attempts->count;
        memmove(&attempts->list[oldest], &attempts->list[oldest + 1], (at - oldest) * sizeof(struct attempt));
    }
    struct attempt *attempt = &attempts->list[at];
    if (at == attempts->count) {
        *attempt = (struct attempt){.pairing = *pairing};
        attempts->count++;
    }
    attempt->has_worked |= !cause;
    attempt->misses = cause ? (uint8_t)MIN(attempt->misses + 1, UINT8_MAX) : 0;
    (void)snprintf(attempt->cause, sizeof attempt->cause, "%s", cause ? cause : "");
}

struct candidate {
    struct pairing pairing;
    struct match match;
    const struct attempt *attempt; /* NULL if it is untried. */
    uint64_t urgency;              /* Matters more than its score. */
};

struct planner {
    struct matcher matcher;
    const struct attempts *attempts;
    const struct plan_request *request;
    struct plan plan;
    unsigned least_grade;
    /* What a search has picked, or has seen fail. */
    unsigned doubt_count;
    struct match doubts[MAX_ATTEMPTS + SEARCH_WIDTH];
    struct candidate best;
};

static bool works(const struct candidate *candidate)
{
    return candidate->attempt && candidate->attempt->misses == 0;
}

/* Also across the ends: two on one host list the same ports, and a cable is worth using once. */
static bool shares_port(const struct candidate *candidate, const struct pairing *pairings, unsigned count)
{
    for (const struct pairing *at = pairings; at < pairings + count; at++)
        for (enum side side = 0; side < SIDES; side++)
            if (at->rails[side] == candidate->pairing.rails[side] ||
                find_gid(candidate->match.ends[side].port, &at->gids[!side], at->gid_type))
                return true;
    return false;
}

static bool is_eligible(const struct planner *planner, const struct candidate *candidate)
{
    const struct plan_request *request = planner->request;
    const struct plan *plan = &planner->plan;
    unsigned grade = pairing_grade(candidate->match.score);
    if (grade < planner->least_grade || (request->goal == PLAN_OPEN && candidate->attempt))
        return false;
    if (plan->is_search) {
        for (unsigned i = 0; i < plan->count; i++)
            if (pairing_equals(&plan->pairings[i], &candidate->pairing))
                return false;
        return true;
    }
    if (shares_port(candidate, plan->pairings, plan->count))
        return false;
    if (request->goal != PLAN_WIDEN)
        return plan->count == 0 || works(candidate);
    return grade > request->grade_in_use || (request->in_use_count + plan->count < request->most &&
                                             !shares_port(candidate, request->in_use, request->in_use_count));
}

/* What fails is a port, the network of a port's first address, a partition or a whole fabric. So a search
 * goes on with what has least in common with its failures. */
static unsigned likeness(const struct planner *planner, const struct match *match)
{
    unsigned total = 0;
    for (const struct match *doubt = planner->doubts; doubt < planner->doubts + planner->doubt_count;
         doubt++) {
        const struct path_end *ours = &match->ends[OFFERING];
        const struct path_end *other = &doubt->ends[OFFERING];
        total += (unsigned)(ours->port == other->port) +
                 (match->ends[ANSWERING].port == doubt->ends[ANSWERING].port) +
                 (ours->port->is_secondary == other->port->is_secondary) +
                 (ours->gid - ours->port->gids == other->gid - other->port->gids &&
                  match->partitions[OFFERING]->key == doubt->partitions[OFFERING]->key);
    }
    return total;
}

static void consider(struct planner *planner, struct candidate *candidate)
{
    const struct attempts *attempts = planner->attempts;
    size_t at = index_of(attempts, &candidate->pairing);
    const struct attempt *attempt = candidate->attempt = at < attempts->count ? &attempts->list[at] : NULL;
    if (!is_eligible(planner, candidate))
        return;
    /* Or a host with many rails on a fabric that has failed would never try its other fabric. */
    bool explores = planner->plan.is_search && planner->plan.count >= SEARCH_WIDTH / 2;
    candidate->urgency = SCORE(32, works(candidate)) |
                         SCORE(31, !explores && attempt && attempt->has_worked) |
                         SCORE(20, UINT8_MAX - (attempt ? attempt->misses : 0)) |
                         SCORE(16, candidate->match.score >> SCORE_LIKELY) |
                         (UINT16_MAX - (planner->plan.is_search ? likeness(planner, &candidate->match) : 0));
    const struct candidate *best = &planner->best;
    if (candidate->urgency != best->urgency ? candidate->urgency > best->urgency
                                            : candidate->match.score > best->match.score)
        planner->best = *candidate;
}

static void consider_ports(struct planner *planner, uint8_t offering, uint8_t answering)
{
    const struct port_facts *a = &planner->matcher.sides[OFFERING].ports[offering];
    const struct port_facts *b = &planner->matcher.sides[ANSWERING].ports[answering];
    for (const struct partition *ours = a->partitions; ours < a->partitions + a->partition_count; ours++) {
        const struct partition *theirs = find_partition(b, ours->key);
        for (unsigned i = 0; theirs && i < (unsigned)a->gid_count * b->gid_count; i++) {
            const struct port_gid *from = &a->gids[i / b->gid_count];
            const struct port_gid *to = &b->gids[i % b->gid_count];
            struct candidate candidate = {
                .pairing = {{offering, answering}, from->type, ours->key & PKEY_BASE, {from->gid, to->gid}},
                .match = {.ends = {{a, from}, {b, to}}, .partitions = {ours, theirs}}};
            candidate.match.score = score_of(&planner->matcher, &candidate.match);
            if (candidate.match.score)
                consider(planner, &candidate);
        }
    }
}

static bool pick(struct planner *planner)
{
    const struct port_list *sides = planner->matcher.sides;
    planner->best = (struct candidate){0};
    for (unsigned i = 0; i < sides[OFFERING].count * sides[ANSWERING].count; i++)
        consider_ports(planner, (uint8_t)(i / sides[ANSWERING].count), (uint8_t)(i % sides[ANSWERING].count));
    if (!planner->best.match.score)
        return false;
    planner->plan.pairings[planner->plan.count++] = planner->best.pairing;
    if (planner->plan.is_search)
        planner->doubts[planner->doubt_count++] = planner->best.match;
    else if (planner->request->goal == PLAN_RECONNECT)
        planner->least_grade = pairing_grade(planner->best.match.score);
    return true;
}

static void study_attempts(struct planner *planner)
{
    const unsigned likely = pairing_grade(SCORE(SCORE_POSSIBLE, 1) | SCORE(SCORE_LIKELY, 1));
    const struct attempts *attempts = planner->attempts;
    for (const struct attempt *attempt = attempts->list; attempt < attempts->list + attempts->count;
         attempt++) {
        struct match *match = &planner->doubts[planner->doubt_count];
        if (!find(&planner->matcher, &attempt->pairing, match))
            continue;
        planner->doubt_count += attempt->misses > 0;
        /* An outage must not leave a session on a link-local address. */
        if (attempt->has_worked && pairing_grade(match->score) >= likely)
            planner->least_grade = MAX(planner->least_grade, likely);
    }
}

struct plan pairing_plan(const struct port_list sides[SIDES], const struct attempts *attempts,
                         const struct plan_request *request)
{
    struct planner planner = {.attempts = attempts,
                              .request = request,
                              .plan.is_search = request->has_failed && request->goal != PLAN_WIDEN,
                              .least_grade = request->grade_in_use};
    matcher_init(&planner.matcher, sides);
    study_attempts(&planner);
    unsigned most =
        planner.plan.is_search ? SEARCH_WIDTH : MIN(request->most, WIRE_MAX_BUNDLES - request->in_use_count);
    while (planner.plan.count < most && pick(&planner))
        continue;
    return planner.plan;
}
