/* A session's state. session.c has its bundles once they are made, and round.c the handshakes that make them.
 */
#ifndef DTF_RDMA_SESSION_H
#define DTF_RDMA_SESSION_H

#include "plugin/rdma/bundle.h"

struct round;

struct link_session {
    struct link *link;
    LIST_ENTRY(link_session) entry;
    struct bundle_owner owner;
    struct link_history *history; /* NULL at the answering end. */
    unsigned pair_count;

    struct queue_pair *pairs[WIRE_MAX_LANES];
    struct bundle *bundles[WIRE_MAX_BUNDLES];
    unsigned kept; /* A bit for each bundle. The others belong to the round. */
    struct round *round;

    unsigned leaving; /* Bundles that are closed, and not yet freed. */
    bool is_closing;
    struct loop_work finish;
};

/* NULL if memory ran out. */
struct link_session *session_create(struct link *link, struct link_events *events,
                                    struct link_history *history, unsigned pair_count);
void session_add(struct link_session *session, unsigned number, struct bundle *bundle);
/* Harmless for a number that has none. */
void session_drop(struct link_session *session, unsigned number);
lane_set session_lanes_of(const struct link_session *session, unsigned number);
/* Goes on with closing, if it is. */
void session_review(struct link_session *session);

static inline enum side session_side(const struct link_session *session)
{
    return session->history ? OFFERING : ANSWERING;
}

/* round.c */

void round_on_settled(struct bundle_owner *owner, struct bundle *bundle);
/* Frees the session's round, if it has one. While its job runs that does nothing, and session_review follows.
 */
void round_end(struct link_session *session);

#endif
