/* plugin/transfer/link.h between two instances on one thread. What is posted moves only when the caller says,
 * and a write reads its source then. An end hears of it in its next turn. */
#ifndef DTF_TESTS_FUZZ_SIM_LINK_H
#define DTF_TESTS_FUZZ_SIM_LINK_H

#include "plugin/transfer/link.h"

#define SIM_MAX_LANES 3

/* Set it before the instances are created. */
extern struct sim_fabric {
    struct link_traits traits; /* With `has_rails`, a narrow peer gets only the first lane. */
    unsigned lane_count;
    bool has_one_rail; /* If not, each lane has its own. */
    lane_set stalled;  /* Nothing moves on these. */
    /* If set, it may change each frame as it arrives, up to WIRE_FRAME_SIZE. Returns the size. */
    size_t (*forge)(const struct link *sender, uint8_t *frame, size_t size);
    /* If set, it may change each offer that goes through the host. */
    void (*forge_offer)(uint8_t *offer, size_t size);
    /* If not 0, each write for the fetch with this id breaks its lane at both ends, as a refused one does. */
    uint64_t unwritable_id;
} sim_fabric;

/* Moves up to `most` writes and frames on these lanes of each of the link's sessions. False if none moved. */
bool sim_link_move(struct link *link, lane_set lanes, unsigned most);
/* Breaks the lane of the link's session number `age`, where the newest is 0. Each end finds out once it sends
 * there, and with `reported` this end does at once. */
void sim_link_break(struct link *link, unsigned age, unsigned lane, bool reported);

#endif
