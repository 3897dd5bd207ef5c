/* A peer's state, shared by the four files that make it up: peer_setup.c has the offers and answers,
 * peer_frames.c the fetches' traffic, peer_recovery.c its liveness and the change from one connection to the
 * next, and peer.c its beginning and end. */
#ifndef DTF_TRANSFER_PEER_PRIVATE_H
#define DTF_TRANSFER_PEER_PRIVATE_H

#include "plugin/transfer/connection.h"
#include "plugin/transfer/fetcher.h"
#include "plugin/transfer/peer.h"
#include "plugin/transfer/replier.h"

#include <stdatomic.h>

#define MAX_NAME 256
#define MAX_PATH 256

enum peer_state {
    PEER_OPENING,
    PEER_UP,       /* Also while it is between two connections. */
    PEER_LEAVING,  /* Closed by the host, and sending its last ACKs and BYE. */
    PEER_DRAINING, /* Its connection is closing. Until it has, buffers may be read and written. */
    PEER_DOWN
};

/* See peer_recovery.c. Its times are on loop_awake_time's clock. */
struct recovery {
    uint64_t wake_at;
    uint64_t heard_at; /* 0 while an opening offer waits for its answer. */
    uint64_t pinged_at;
    uint64_t doubted_at; /* When the host last asked for a check. */
    dtf_error fault;     /* Why it has no connection. */
    bool hung_up;        /* The peer disconnected, and has answered no offer since. */
    bool is_silent;      /* As the host was last told. */

    /* The offering end's. */
    uint64_t offer_at;
    uint64_t probe_at;
    uint64_t probe_delay;
    bool wants_better; /* A probe has found rails of a higher grade, which take a new connection. */
};

struct dtf_peer {
    struct peer_base base;
    char name[MAX_NAME];
    char path[MAX_PATH];
    enum peer_state state;
    bool offered_by_us;
    bool is_unannounced; /* It was accepted, and the host has not been given it. */
    bool owes_answer;    /* To the host, for the candidate. */
    void *answer_context;
    LIST_ENTRY(dtf_peer) entry;      /* In the engine's list, if it was accepted. */
    struct wire_handshake handshake; /* The latest epoch, and the first token. */
    struct link_history history;
    struct fetcher *fetcher;
    struct replier *replier;
    dtf_error cause; /* Why it ended. */

    struct connection *current;   /* The started one. Only it can access buffers. */
    struct connection *candidate; /* May take its place. */
    unsigned connection_count;    /* Including those that are closing. */
    struct blob in_band;          /* A handshake that arrived on the current connection. */

    struct loop_work review;
    struct loop_timer timer;
    struct recovery recovery;
    uint64_t leave_by;
    bool bye_put;
    bool bye_received;

    /* Each command has its arguments beside it. */
    struct loop_command begin;
    struct loop_command finish;
    struct blob handshake_bytes;
    dtf_error handshake_failure;
    struct loop_command check;
    atomic_bool check_submitted;
    struct loop_command close;
    dtf_error close_reason;
    bool closed;
};

static inline dtf_peer *peer_of(const struct connection *connection)
{
    return CONTAINER_OF(connection->peer, dtf_peer, base);
}

static inline const dtf_plugin_host *host_of(const dtf_peer *peer)
{
    return &peer->base.engine->host;
}

static inline struct loop *loop_of(const dtf_peer *peer)
{
    return peer->base.engine->loop;
}

/* The connection that carries fetches now, or NULL. */
static inline struct connection *live_connection(const dtf_peer *peer)
{
    return peer->current && peer->current->state == CONNECTION_LIVE ? peer->current : NULL;
}

/* peer.c */

extern const struct connection_owner peer_as_owner;
/* Any thread. NULL if memory ran out. */
dtf_peer *peer_new(dtf_plugin *engine, const char *name, void *context);
/* For a peer that the host never got. */
void peer_free(dtf_peer *peer);
void peer_fail(struct peer_base *base, const dtf_error *cause);
void peer_drop_candidate(dtf_peer *peer);

/* peer_setup.c */

/* Makes a candidate. */
dtf_code peer_make_offer(dtf_peer *peer, dtf_error *error);
/* Sends a prepared candidate's offer over the live connection if there is one, else through the host. An
 * answer goes the way that its offer came. */
void peer_send_handshake(dtf_peer *peer);
/* If the host waits for an answer, it gets this error instead. */
void peer_refuse(dtf_peer *peer, const dtf_error *error);
void peer_take_in_band(dtf_peer *peer);

/* peer_frames.c */

bool peer_receive(struct connection *connection, const struct wire_record *record);
/* Sends what the peer's state allows. */
void peer_send_frames(dtf_peer *peer);

/* peer_recovery.c */

/* Does whatever the state of its connections and the time call for. Returns when it must run again. */
uint64_t peer_recover(dtf_peer *peer);
void peer_note_live(dtf_peer *peer);
void peer_note_doubt(dtf_peer *peer);
/* Closes the current connection. */
void peer_reset(struct peer_base *base, const dtf_error *cause);
/* An offer could not be made, or was not answered as it should have been. */
void peer_offer_failed(dtf_peer *peer, const dtf_error *cause);

#endif
