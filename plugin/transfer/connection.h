/* One set of lanes to a peer, from HELLO to close. It handles the records that concern the
 * lanes themselves, and hands the others to its owner. On the loop's thread. */
#ifndef DTF_TRANSFER_CONNECTION_H
#define DTF_TRANSFER_CONNECTION_H

#include "plugin/transfer/blob.h"
#include "plugin/transfer/channel.h"
#include "plugin/transfer/peer_base.h"

enum connection_state {
    CONNECTION_OFFERED,  /* The answer hasn't come. */
    CONNECTION_HELLO,    /* The lanes connect, and each carries a HELLO both ways. */
    CONNECTION_CHOSEN,   /* Its lanes are chosen. It waits for the previous connection to close. */
    CONNECTION_STARTING, /* The offering end waits for the echo of its START. */
    CONNECTION_LIVE,
    CONNECTION_CLOSING
};

struct connection;

struct connection_owner {
    /* A record of a live connection that is not about its lanes. False if it breaks the protocol. */
    bool (*on_record)(struct connection *connection, const struct wire_record *record);
    void (*on_chunk)(struct connection *connection, const struct chunk *chunk, bool sent);
    const dtf_buffer *(*find_sink)(struct connection *connection, uint64_t id, uint64_t offset,
                                   uint32_t length);
    void (*on_live)(struct connection *connection);
    /* Its state, or a lane's, has changed. */
    void (*on_change)(struct connection *connection);
    /* It is freed when this returns. */
    void (*on_closed)(struct connection *connection);
};

/* The control records that may be pending on a lane, in the order in which they are sent. */
enum control {
    CONTROL_HELLO,
    CONTROL_START,
    CONTROL_FAULT,
    CONTROL_HANDSHAKE,
    CONTROL_PING,
    CONTROL_PONG,
    CONTROL_COUNT
};

/* The owner reads it, and sets only the last part. */
struct connection {
    struct peer_base *peer;
    const struct connection_owner *owner;
    bool offered_by_us;
    enum connection_state state;
    struct wire_handshake handshake;
    struct link_events events;
    struct link_session *session;
    struct channel *channel;

    lane_set lanes; /* Once they are chosen, only those. */
    lane_set hello_received;
    lane_set broken;
    bool damaged; /* A lane has failed, here or at the other end. */
    bool hung_up;
    dtf_error fault;

    lane_set has_pending;
    lane_set pending[CONTROL_COUNT];
    struct blob in_band; /* The payload of CONTROL_HANDSHAKE. */

    /* These times are on loop_awake_time's clock. */
    uint64_t first_hello_at;
    uint64_t heard_at; /* The last frame after the START, or 0. */
    uint64_t lane_alive_at[WIRE_MAX_LANES];

    uint64_t gives_up_at;
    bool offered_in_band;
    struct link_choice choice;
};

/* These two give the link its part of the handshake, and leave nothing behind when they fail. */
dtf_code connection_offer(struct peer_base *peer, const struct connection_owner *owner,
                          const struct wire_handshake *handshake, struct link_history *history,
                          struct writer *offer, struct connection **connection, dtf_error *error);
/* Chooses the connection's token. */
dtf_code connection_accept(struct peer_base *peer, const struct connection_owner *owner,
                           const struct wire_handshake *handshake, struct reader *offer,
                           struct writer *answer, struct connection **connection, dtf_error *error);
dtf_code connection_finish(struct connection *connection, const struct wire_handshake *theirs,
                           struct reader *answer, dtf_error *error);

/* At the offering end. The answering end learns the choice from the START. */
void connection_choose(struct connection *connection, lane_set lanes);
/* For one that is chosen, once no earlier connection can write. */
void connection_start(struct connection *connection);

/* Sends an offer or an answer for the next connection, on each lane that isn't known to be broken. */
void connection_send_handshake(struct connection *connection, dtf_bytes handshake);
void connection_ping(struct connection *connection, lane_set lanes);
void connection_break(struct connection *connection, lane_set lanes, const dtf_error *cause);
/* on_closed follows within a bounded time. Harmless for one that is closing. */
void connection_close(struct connection *connection);

void connection_put_controls(struct connection *connection);
/* With `report`, the link says when it has been sent. */
void connection_flush(struct connection *connection, bool report);

/* `lanes`, and the healthy lanes on the same rails. */
lane_set connection_siblings(const struct connection *connection, lane_set lanes);

static inline lane_set connection_healthy_lanes(const struct connection *connection)
{
    return connection->lanes & ~connection->broken;
}

#endif
