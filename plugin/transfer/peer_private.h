/* A peer's state, shared by the three files that make it up: peer_setup.c has the handshake, peer_frames.c
 * what passes on the lanes, and peer.c its liveness and its end. */
#ifndef DTF_TRANSFER_PEER_PRIVATE_H
#define DTF_TRANSFER_PEER_PRIVATE_H

#include "plugin/transfer/blob.h"
#include "plugin/transfer/fetcher.h"
#include "plugin/transfer/peer.h"
#include "plugin/transfer/replier.h"

#define PINGS_PER_TIMEOUT 4
#define MAX_NAME 256
#define MAX_PATH 256

enum peer_state {
    PEER_OFFERED,       /* The host is carrying the handshake. */
    PEER_STARTING_OVER, /* The link is closing, and will be offered again. */
    PEER_GREETING,      /* The lanes connect, and each carries a HELLO both ways. */
    PEER_UP,
    PEER_LEAVING,  /* Closed by the host, and saying so. */
    PEER_DRAINING, /* The link is closing. Until it has, buffers may be read and written. */
    PEER_DOWN
};

struct dtf_peer {
    struct side side;
    char name[MAX_NAME];
    char path[MAX_PATH];
    enum peer_state state;
    bool offered_by_us;
    struct wire_handshake handshake;
    struct link_events events;
    struct link_session *session;
    struct channel *channel;
    struct fetcher *fetcher;
    struct replier *replier;
    dtf_error cause; /* Why it ended. */

    /* Sets of lanes. */
    unsigned all_lanes;
    unsigned hello_owed;
    unsigned hello_heard;

    struct loop_timer timer;
    uint64_t heard_at;
    uint8_t beat_owed; /* WIRE_PING, WIRE_PONG or 0. */
    bool bye_put;

    /* Each command has its arguments beside it. */
    struct loop_command begin;
    struct loop_command finish;
    struct blob handshake_bytes;
    dtf_error handshake_failure;
    struct loop_command close;
    dtf_error close_reason;
    bool closed;
};

static inline const dtf_plugin_host *host_of(const dtf_peer *peer)
{
    return &peer->side.engine->host;
}

static inline struct loop *loop_of(const dtf_peer *peer)
{
    return peer->side.engine->loop;
}

/* Any thread. NULL if memory ran out. */
dtf_peer *peer_new(dtf_plugin *engine, const char *name, void *context);
/* For a peer that the host never got. */
void peer_free(dtf_peer *peer);
void peer_fail(struct side *side, const dtf_error *cause);

void peer_make_offer(dtf_peer *peer, bool again);

/* Sets those of the peer's link events that concern traffic. */
void peer_handle_frames(dtf_peer *peer);
/* Sends what the peer's state allows. Returns the link's failure, if there has been one. */
const dtf_error *peer_send_frames(dtf_peer *peer);

#endif
