/* Telling a dead peer from one that is paused or cut off. A plugin sees only silence from all three.
 *
 * So the dialling end keeps one call open for each session, on which nothing moves. When a process ends, its
 * kernel closes the connection, and the other end sees the call break. A connection can break for other
 * reasons too, so the peer counts as dead only if the plugin finds it silent as well. Until then the call is
 * made again. */
#ifndef DTF_HOST_ROUTER_LIFELINES_H
#define DTF_HOST_ROUTER_LIFELINES_H

#include "host/router/env.h"

/* One for each session. All zeros is one without a call. */
struct lifeline {
    bool broken;
    uint64_t broke_at;
    struct served_call *served; /* Of an accepted session: the peer's open call, or NULL. */
    /* Of a dialled one: the timer begins the exchange, and the job makes the call. */
    struct session *session;
    struct timer timer;
    struct job job;
    struct router_exchange *exchange;
};

/* For a session that has come up, and one that is closing. */
void lifeline_begin(struct session *session);
void lifeline_end(struct session *session);
/* Closes the session if its lifeline is broken and its peer is silent. */
void lifeline_check(struct session *session);

#endif
