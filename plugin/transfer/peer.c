/* A session's life: its liveness, and its end. */
#include "base/clock.h"
#include "base/error.h"
#include "base/sized.h"
#include "plugin/transfer/peer_private.h"

#include <stdio.h>

/* How long a session that we close may take to send its last ACKs and its BYE. */
#define LEAVE_TIMEOUT_NS (250 * NS_PER_MS)

void peer_free(dtf_peer *peer)
{
    if (peer->fetcher)
        fetcher_destroy(peer->fetcher);
    if (peer->replier)
        replier_destroy(peer->replier);
    blob_free(&peer->handshake_bytes);
    free(peer);
}

static void on_closed(struct link_events *events)
{
    dtf_peer *peer = CONTAINER_OF(events, dtf_peer, events);
    peer->session = NULL;
    if (peer->channel) {
        struct chunk chunk;
        for (unsigned lane = 0; lane < WIRE_MAX_LANES; lane++)
            while (channel_retire(peer->channel, lane, &chunk))
                replier_retire(peer->replier, &chunk);
        channel_destroy(peer->channel);
        peer->channel = NULL;
    }
    if (peer->state == PEER_STARTING_OVER) {
        peer_make_offer(peer, true);
        return;
    }
    peer->state = PEER_DOWN;
    fetcher_end(peer->fetcher, &peer->cause);
    replier_end(peer->replier, &peer->cause);
    side_wake(&peer->side);
}

static void close_link(dtf_peer *peer, enum peer_state state)
{
    bool is_closing = peer->state == PEER_STARTING_OVER;
    peer->state = state;
    loop_clear_timer(loop_of(peer), &peer->timer);
    if (!peer->session)
        on_closed(&peer->events);
    else if (!is_closing)
        link_close(peer->session);
}

static void on_start_over(struct link_events *events)
{
    close_link(CONTAINER_OF(events, dtf_peer, events), PEER_STARTING_OVER);
}

void peer_fail(struct side *side, const dtf_error *cause)
{
    dtf_peer *peer = CONTAINER_OF(side, dtf_peer, side);
    if (peer->state >= PEER_DRAINING)
        return;
    if (!peer->closed) {
        error_format(&peer->cause, cause->code, "%s %s over %s%s%s%s: %s",
                     peer->state == PEER_UP ? "lost" : "can't reach", peer->name, link_name,
                     peer->path[0] ? " (" : "", peer->path, peer->path[0] ? ")" : "", cause->message);
        host_of(peer)->on_peer_down(side->host_context, &peer->cause);
    }
    close_link(peer, PEER_DRAINING);
}

static void on_broken(struct link_events *events, const dtf_error *cause)
{
    peer_fail(&CONTAINER_OF(events, dtf_peer, events)->side, cause);
}

static void set_timer(dtf_peer *peer, uint64_t at)
{
    if (!loop_set_timer(loop_of(peer), &peer->timer, at))
        peer_fail(&peer->side, &(dtf_error){DTF_RESOURCE_EXHAUSTED, "out of memory"});
}

/* A card answers for a frozen process, so only a frame shows that the peer is alive. */
static void on_timer(struct loop_timer *timer)
{
    dtf_peer *peer = CONTAINER_OF(timer, dtf_peer, timer);
    uint64_t timeout = peer->side.engine->peer_timeout_ns;
    uint64_t interval = timeout / PINGS_PER_TIMEOUT;
    uint64_t now = loop_now(loop_of(peer));
    if (peer->state == PEER_LEAVING || now >= peer->heard_at + timeout) {
        dtf_error cause;
        error_format(&cause, DTF_UNAVAILABLE, "nothing came from it for %g s; %s", (double)timeout / NS_PER_S,
                     peer->state == PEER_UP
                         ? "it may be frozen or dead, or the link may be down"
                         : "check that the fabric connects the two and passes full packets");
        peer_fail(&peer->side, &cause);
    } else if (now >= peer->heard_at + interval) {
        peer->beat_owed = WIRE_PING;
        side_wake(&peer->side);
        set_timer(peer, MIN(now + interval, peer->heard_at + timeout));
    } else {
        set_timer(peer, peer->heard_at + interval);
    }
}

static void bury(dtf_peer *peer)
{
    struct loop *loop = loop_of(peer);
    dtf_peer_counters totals = {.struct_size = sizeof totals};
    peer_counters(peer, &totals);
    host_of(peer)->on_peer_closed(peer->side.host_context, &totals);
    peer_free(peer);
    loop_release(loop);
}

static void pump(struct loop_work *work)
{
    dtf_peer *peer = CONTAINER_OF(work, dtf_peer, side.pump);
    if (peer->state == PEER_DOWN && peer->closed && replier_is_idle(peer->replier)) {
        bury(peer);
        return;
    }
    if (peer->state < PEER_GREETING || peer->state >= PEER_DRAINING)
        return;
    const dtf_error *failure = peer_send_frames(peer);
    if (failure)
        peer_fail(&peer->side, failure);
    else if (peer->bye_put &&
             link_room(peer->session, 0) == link_traits(peer->side.engine->link)->queue_depth)
        close_link(peer, PEER_DRAINING);
}

static void run_close(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, close);
    peer->closed = true;
    side_wake(&peer->side);
    if (peer->state >= PEER_DRAINING)
        return;
    peer->cause = peer->close_reason;
    if (peer->state != PEER_UP) {
        close_link(peer, PEER_DRAINING);
        return;
    }
    peer->state = PEER_LEAVING;
    set_timer(peer, loop_now(loop_of(peer)) + LEAVE_TIMEOUT_NS);
}

dtf_peer *peer_new(dtf_plugin *engine, const char *name, void *context)
{
    dtf_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    (void)snprintf(peer->name, sizeof peer->name, "%s", name);
    peer->side = (struct side){
        .engine = engine, .name = peer->name, .host_context = context, .pump.run = pump, .fail = peer_fail};
    peer->events =
        (struct link_events){.on_broken = on_broken, .on_start_over = on_start_over, .on_closed = on_closed};
    peer_handle_frames(peer);
    peer->timer.fire = on_timer;
    peer->close.run = run_close;
    peer->fetcher = fetcher_create(&peer->side);
    peer->replier = replier_create(&peer->side);
    if (peer->fetcher && peer->replier)
        return peer;
    peer_free(peer);
    return NULL;
}

void peer_close(dtf_peer *peer, const dtf_error *why)
{
    error_copy(&peer->close_reason, why ? why : &(dtf_error){DTF_UNAVAILABLE, "the session was closed"});
    loop_submit(loop_of(peer), &peer->close);
}

dtf_code peer_fetch(dtf_peer *peer, const dtf_fetch *fetch, uint64_t *id, dtf_error *error)
{
    return fetcher_fetch(peer->fetcher, fetch, id, error);
}

void peer_cancel(dtf_peer *peer, uint64_t id)
{
    fetcher_cancel(peer->fetcher, id);
}

void peer_counters(dtf_peer *peer, dtf_peer_counters *counters)
{
    struct peer_tally *tally = &peer->side.tally;
    dtf_peer_counters ours = {
        .bytes_sent = counter_read(&tally->bytes_sent),
        .bytes_received = counter_read(&tally->bytes_received),
        .tensors_sent = counter_read(&tally->tensors_sent),
        .tensors_received = counter_read(&tally->tensors_received),
        .copied_bytes = counter_read(&tally->copied_bytes),
        .round_trips = counter_read(&tally->round_trips),
        .messages_sent = counter_read(&tally->messages_sent),
    };
    sized_write(counters, &ours, sizeof ours);
}
