/* A lane on RDMA: one queue pair, and its connection to the other end's.
 *
 * The handshake always carries the queue pair's parameters. Where both rails have librdmacm, the offering end
 * connects through it, and its path is used instead. Unless "connect" is "cm", a session does so only once: a
 * direct connection notices sooner that a link is back, and librdmacm may not survive a link's loss. */
#ifndef DTF_RDMA_LANE_H
#define DTF_RDMA_LANE_H

#include "base/blocking_call.h"
#include "plugin/rdma/endpoint.h"
#include "plugin/rdma/rail.h"
#include "plugin/transfer/link.h"

enum lane_state {
    LANE_NEW,
    LANE_TO_DIAL,
    LANE_DIALLING,
    LANE_AWAITING_CALL,
    LANE_RESOLVING,
    LANE_CONNECTED,
    LANE_FAILED,
    LANE_STOPPED,
    LANE_RELEASING
};

/* A session reads it. */
struct lane {
    struct rail *rail;
    LIST_ENTRY(lane) entry;
    struct link_events *events;
    unsigned index;
    enum lane_state state;
    struct queue_pair *pair;
    struct queue_pair_events pair_events;
    struct loop_timer timer; /* Set for the lane's whole life, so that moving it can't fail. */

    bool offered_by_us;
    uint64_t dial_ns;
    struct path path;
    struct endpoint_rail remote_rail;
    struct cm_call call;
    struct blocking_call blocking; /* Resolves the path, and later releases the queue pair. */
    dtf_error failure;             /* The blocking call's, while that runs. */

    bool draining;
    struct loop_timer *closing;
};

dtf_code lane_create(struct rail *rail, const struct queue_pair_settings *settings, unsigned window,
                     struct link_events *events, unsigned index, struct lane **lane, dtf_error *error);

struct lane_setup {
    const uint8_t *token;
    bool offered_by_us;
    uint64_t dial_ns;
    uint64_t may_block_until;
};

/* Connects it to queue pair number `pair` of the remote rail. The outcome is an event. */
void lane_connect(struct lane *lane, const struct endpoint_rail *ours, const struct endpoint_rail *theirs,
                  unsigned pair, const struct lane_setup *setup);

/* No event follows. `closing`, which is set, is fired early when the lane has drained. */
void lane_stop(struct lane *lane, struct loop_timer *closing);
/* For one that is stopped, and has drained. Call it until it returns true: from then on the device touches no
 * memory for it. */
bool lane_release(struct lane *lane, uint64_t may_block_until);
/* For one that is new, or released. */
void lane_destroy(struct lane *lane);

/* A cm_admit_fn, whose context is the rail. */
struct cm_call *lanes_admit(void *rail, const uint8_t ticket[CM_TICKET_SIZE]);
void lanes_break_all(struct rail *rail, const char *cause);

static inline bool rails_use_cm(const struct endpoint_rail *a, const struct endpoint_rail *b)
{
    return a->cm_service && b->cm_service;
}

#endif
