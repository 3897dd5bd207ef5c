/* Which of one end's ports, GIDs and partitions go with which of the other's. Each pairing is a guess, which
 * the HELLO exchange tests. None of it needs a device. */
#ifndef DTF_RDMA_PAIRING_H
#define DTF_RDMA_PAIRING_H

#include "plugin/transfer/wire.h"
#include "verbs/path.h"

enum side {
    OFFERING,
    ANSWERING,
    SIDES
};

/* An end's ports, by rail. */
struct port_list {
    const struct port_facts *ports;
    unsigned count;
};

struct pairing {
    uint8_t rails[SIDES];
    uint8_t gid_type;
    uint16_t partition; /* Without the bit for membership. */
    union ibv_gid gids[SIDES];
};

bool pairing_equals(const struct pairing *a, const struct pairing *b);

/* A pairing, as it is found in the two ends' ports. */
struct match {
    struct path_end ends[SIDES];
    const struct partition *partitions[SIDES];
    uint64_t score; /* Higher is better. */
};

/* False if an end lacks it now, or it can't work. */
bool pairing_find(const struct port_list sides[SIDES], const struct pairing *pairing, struct match *match);

/* Pairings of one grade are used together. It is never 0. */
unsigned pairing_grade(uint64_t score);
bool pairing_is_likely(uint64_t score);

#define MAX_ATTEMPTS 24

/* What came of trying a pairing. */
struct attempt {
    struct pairing pairing;
    bool has_worked;
    uint8_t misses; /* Since it last did. */
    char cause[60]; /* Of the latest. */
};

struct attempts {
    unsigned count;
    struct attempt list[MAX_ATTEMPTS];
};

/* A `cause` of NULL means that it works. */
void attempts_add(struct attempts *attempts, const struct pairing *pairing, const char *cause);

enum plan_goal {
    PLAN_OPEN, /* Tries nothing twice. */
    PLAN_RECONNECT,
    PLAN_WIDEN /* Adds to the pairings in use, or finds ones of a higher grade. */
};

struct plan_request {
    enum plan_goal goal;
    unsigned most;   /* Rails to use at once, with those in use. */
    bool has_failed; /* The last round found nothing that works. */
    unsigned grade_in_use;
    unsigned in_use_count;
    struct pairing in_use[WIRE_MAX_BUNDLES];
};

struct plan {
    unsigned count;
    bool is_search; /* They are alternatives, of which one is kept. If not, no two share a port. */
    struct pairing pairings[WIRE_MAX_BUNDLES];
};

/* The pairings to try next, best first. */
struct plan pairing_plan(const struct port_list sides[SIDES], const struct attempts *attempts,
                         const struct plan_request *request);

#endif
