/* Keeping a session on a connection that works, for as long as the peer is alive.
 *
 * Only the end that made the first offer makes later ones: when a lane has failed, or a probe has found
 * better rails. The candidate's lanes are tried while the current connection goes on as well as it can. Each
 * end closes that one, so that none of its writes can land, before it starts the candidate.
 *
 * That end also probes for rails to add to the live connection, once the peer has moved enough to use them.
 */
#include "base/clock.h"
#include "base/error.h"
#include "plugin/transfer/peer_private.h"

#define PINGS_PER_TIMEOUT 4
#define ATTEMPTS_PER_TIMEOUT 5
#define LEAST_ATTEMPT_NS NS_PER_S
#define SETUP_TIMEOUT_NS (30 * NS_PER_S)
#define OFFER_INTERVAL_NS (250 * NS_PER_MS)
/* How long the other lanes have once the first has been found to work. */
#define HELLO_GRACE_NS (500 * NS_PER_MS)
/* How long a ping may go unanswered before the host is told, and how often it is told again. */
#define SILENCE_NOTICE_NS NS_PER_S
#define LONGEST_PROBE_DELAY_NS (60 * NS_PER_S)

#define CHECK_THE_FABRIC "check that the fabric connects the two and passes full packets"

static const dtf_error silent_lane = {DTF_UNAVAILABLE, "a queue pair has stopped responding"};
static const dtf_error silent_peer = {DTF_UNAVAILABLE, "it may be frozen or dead, or the link may be down"};

static uint64_t now(const dtf_peer *peer)
{
    return loop_awake_time(loop_of(peer));
}

static uint64_t timeout(const dtf_peer *peer)
{
    return peer->base.engine->link_timeout_ns;
}

/* For the other end to connect its queue pairs, which may be behind those of a thousand peers. */
static uint64_t setup_timeout(const dtf_peer *peer)
{
    const dtf_plugin *engine = peer->base.engine;
    return link_traits(engine->link)->has_rails ? MIN(SETUP_TIMEOUT_NS, engine->peer_timeout_ns)
                                                : timeout(peer);
}

/* For each step of a connection: an answer in band, HELLO and START. */
static uint64_t attempt_deadline(const dtf_peer *peer)
{
    bool may_offer_again = peer->offered_by_us && link_traits(peer->base.engine->link)->has_rails;
    if (peer->state == PEER_OPENING)
        return may_offer_again ? now(peer) + timeout(peer) : CLOCK_NEVER;
    return now(peer) + (peer->offered_by_us ? MAX(timeout(peer) / ATTEMPTS_PER_TIMEOUT, LEAST_ATTEMPT_NS)
                                            : setup_timeout(peer));
}

/* If not, peer_recover runs again by then. */
static bool is_due(dtf_peer *peer, uint64_t at)
{
    if (now(peer) >= at)
        return true;
    peer->recovery.wake_at = MIN(peer->recovery.wake_at, at);
    return false;
}

void peer_reset(struct peer_base *base, const dtf_error *cause)
{
    dtf_peer *peer = CONTAINER_OF(base, dtf_peer, base);
    struct recovery *recovery = &peer->recovery;
    struct connection *current = peer->current;
    if (!current || current->state == CONNECTION_CLOSING)
        return;
    if (peer->state != PEER_UP) {
        peer_fail(base, cause);
        return;
    }
    if (peer->candidate && peer->candidate->offered_in_band && peer->candidate->state == CONNECTION_OFFERED)
        peer_drop_candidate(peer);
    recovery->fault = *cause;
    recovery->heard_at = MAX(recovery->heard_at, current->heard_at);
    recovery->hung_up = current->hung_up && !peer->candidate;
    connection_close(current);
}

static void delay_probe(dtf_peer *peer)
{
    struct recovery *recovery = &peer->recovery;
    recovery->probe_delay = MIN(MAX(2 * recovery->probe_delay, OFFER_INTERVAL_NS), LONGEST_PROBE_DELAY_NS);
    recovery->probe_at = now(peer) + recovery->probe_delay;
}

void peer_note_doubt(dtf_peer *peer)
{
    struct connection *live = live_connection(peer);
    peer->recovery.doubted_at = now(peer);
    if (live)
        connection_ping(live);
    loop_schedule(loop_of(peer), &peer->review);
}

void peer_note_live(dtf_peer *peer)
{
    struct recovery *recovery = &peer->recovery;
    /* A later connection must deliver more than its START, or one that always breaks after that would keep
     * the session going for ever. */
    if (peer->state == PEER_OPENING)
        recovery->heard_at = now(peer);
    else
        connection_ping(peer->current);
    recovery->pinged_at = now(peer);
    recovery->fault.code = DTF_OK;
    recovery->probe_delay = recovery->probe_at = 0;
}

static void end_attempt(dtf_peer *peer)
{
    struct connection *live = live_connection(peer);
    peer_drop_candidate(peer);
    if (!live || !peer->offered_by_us)
        return;
    /* The next offer goes through the host. */
    if (live->damaged)
        peer_reset(&peer->base, &live->fault);
    else
        delay_probe(peer);
}

void peer_offer_failed(dtf_peer *peer, const dtf_error *cause)
{
    struct recovery *recovery = &peer->recovery;
    /* A peer that disconnected and can't be reached is dead. One that only doesn't answer may be paused. */
    bool may_pass =
        cause->code == DTF_DEADLINE_EXCEEDED ||
        (!recovery->hung_up && (cause->code == DTF_UNAVAILABLE || cause->code == DTF_RESOURCE_EXHAUSTED));
    if (peer->state == PEER_OPENING) {
        peer_fail(&peer->base, cause);
    } else if (live_connection(peer) || may_pass || !peer->offered_by_us) {
        end_attempt(peer);
    } else {
        dtf_error error;
        error_format(&error, DTF_UNAVAILABLE, "%s; on reconnecting: %s", recovery->fault.message,
                     cause->message);
        peer_fail(&peer->base, &error);
    }
}

static void choose_lanes(dtf_peer *peer, lane_set working)
{
    struct connection *candidate = peer->candidate;
    struct connection *live = live_connection(peer);
    struct link_choice choice = candidate->choice = link_choose(candidate->session, working);
    if (choice.lanes && (!live || live->damaged || choice.grade > live->choice.grade)) {
        connection_choose(candidate, choice.lanes);
    } else if (peer->state == PEER_UP) {
        end_attempt(peer);
    } else if (choice.may_improve) {
        peer->recovery.heard_at = 0;
        peer_drop_candidate(peer);
    } else {
        dtf_error cause;
        error_format(&cause, candidate->fault.code, "%s; " CHECK_THE_FABRIC, candidate->fault.message);
        peer_fail(&peer->base, &cause);
    }
}

/* Whether the offering end has waited long enough for the HELLO of the `healthy` lanes. One on a rail that
 * works is only slow, and gets longer. */
static bool has_heard_enough(dtf_peer *peer, struct connection *connection, lane_set healthy)
{
    lane_set working = healthy & connection->hello_received;
    if (working == healthy || is_due(peer, connection->gives_up_at))
        return true;
    bool awaits_sibling = connection_siblings(connection, working) != working;
    uint64_t grace = MAX(HELLO_GRACE_NS, awaits_sibling ? timeout(peer) / PINGS_PER_TIMEOUT : 0);
    return working && is_due(peer, connection->first_hello_at + grace);
}

static void check_candidate(dtf_peer *peer)
{
    struct connection *candidate = peer->candidate;
    if (!candidate || candidate->state < CONNECTION_OFFERED || candidate->state == CONNECTION_CHOSEN)
        return;
    /* The time that this end's own card takes doesn't count, or a burst of attempts would only cause more. */
    bool has_deadline = candidate->state == CONNECTION_OFFERED
                            ? candidate->offered_in_band
                            : candidate->has_sent_hello || !peer->offered_by_us;
    if (has_deadline && candidate->gives_up_at == CLOCK_NEVER)
        candidate->gives_up_at = attempt_deadline(peer);
    if (candidate->state == CONNECTION_OFFERED) {
        if (is_due(peer, candidate->gives_up_at))
            end_attempt(peer);
        return;
    }
    if (!peer->recovery.heard_at)
        peer->recovery.heard_at = now(peer);
    lane_set healthy = connection_healthy_lanes(candidate);
    if (peer->offered_by_us) {
        if (has_heard_enough(peer, candidate, healthy))
            choose_lanes(peer, healthy & candidate->hello_received);
    } else if (!healthy || is_due(peer, candidate->gives_up_at)) {
        peer_offer_failed(peer, &candidate->fault);
    }
}

static void join_lanes(dtf_peer *peer, struct connection *live)
{
    struct link_choice choice = link_choose(live->session, live->extra & live->hello_received);
    peer->recovery.wants_better = choice.grade > live->choice.grade;
    lane_set lanes = peer->recovery.wants_better ? 0 : choice.lanes;
    connection_join(live, lanes);
    if (lanes)
        peer->recovery.probe_delay = 0;
    delay_probe(peer);
}

static void probe_rails(dtf_peer *peer)
{
    struct recovery *recovery = &peer->recovery;
    struct connection *live = live_connection(peer);
    peer->history.is_wide = peer->base.bulk_bytes >= CONNECTION_WIDE_BYTES;
    if (!live || !peer->offered_by_us || !peer->history.is_wide)
        return;
    if (live->widening == WIDENING_HELLO) {
        if (live->gives_up_at == CLOCK_NEVER)
            live->gives_up_at = now(peer) + timeout(peer);
        if (has_heard_enough(peer, live, live->extra))
            join_lanes(peer, live);
    }
    if (live->widening != WIDENING_NONE || live->damaged || peer->candidate || recovery->wants_better)
        return;
    if (live->has_news) {
        live->has_news = false;
        live->choice.may_improve = peer->history.has_news = true;
        recovery->probe_at = MIN(recovery->probe_at, now(peer) + OFFER_INTERVAL_NS);
        recovery->probe_delay = 0;
    }
    if (live->choice.may_improve && is_due(peer, recovery->probe_at)) {
        /* For a round that ends before its HELLO. One that doesn't is counted when it does end. */
        recovery->probe_at = now(peer) + MAX(recovery->probe_delay, timeout(peer));
        connection_widen(live, &peer->history);
    }
}

static void promote_candidate(dtf_peer *peer)
{
    struct connection *candidate = peer->candidate;
    if (!candidate || candidate->state != CONNECTION_CHOSEN)
        return;
    if (peer->current) {
        struct connection *current = peer->current;
        peer_reset(&peer->base, current->damaged
                                    ? &current->fault
                                    : &(dtf_error){DTF_UNAVAILABLE, "the move to a new connection failed"});
        return;
    }
    peer->current = candidate;
    peer->candidate = NULL;
    candidate->gives_up_at = attempt_deadline(peer);
    peer->recovery.pinged_at = now(peer);
    connection_start(candidate);
}

static void ping_at(dtf_peer *peer, uint64_t at, uint64_t interval)
{
    if (!is_due(peer, at))
        return;
    connection_ping(peer->current);
    peer->recovery.pinged_at = now(peer);
    is_due(peer, now(peer) + interval);
}

/* A device may retry a lane for ever. If all are silent, only the offering end breaks them, since only it can
 * replace them. */
static void watch_lanes(dtf_peer *peer)
{
    struct connection *live = live_connection(peer);
    if (!live)
        return;
    struct recovery *recovery = &peer->recovery;
    uint64_t interval = timeout(peer) / PINGS_PER_TIMEOUT;
    uint64_t oldest = recovery->heard_at = MAX(recovery->heard_at, live->heard_at);
    lane_set vital = channel_vital_lanes(live->channel);
    FOR_EACH_LANE(lane, live->lanes & ~vital)
        live->lane_alive_at[lane] = now(peer);
    FOR_EACH_LANE(lane, connection_healthy_lanes(live) & vital) {
        uint64_t alive_at = live->lane_alive_at[lane];
        oldest = MIN(oldest, alive_at);
        bool is_alone = live->heard_at > alive_at + interval;
        if ((is_alone || peer->offered_by_us) && is_due(peer, alive_at + (PINGS_PER_TIMEOUT - 1) * interval))
            connection_break(live, LANE_BIT(lane), is_alone ? &silent_lane : &silent_peer);
    }
    /* The offering end pings a little early, so that the other needn't, and all its idle peers in one turn.
     */
    uint64_t at = MAX(oldest, recovery->pinged_at) + interval;
    ping_at(peer, peer->offered_by_us ? at - at % (interval * 9 / 10) : at, interval);
}

/* The other end may take seconds to close its old connection, and answers pings meanwhile. */
static void await_start(dtf_peer *peer)
{
    struct connection *current = peer->current;
    unsigned lane = current->main_lane;
    if (current->lane_alive_at[lane] >= peer->recovery.pinged_at)
        current->gives_up_at = attempt_deadline(peer);
    if (is_due(peer, current->gives_up_at))
        connection_break(current, current->lanes, &silent_peer);
    else
        ping_at(peer, peer->recovery.pinged_at + OFFER_INTERVAL_NS, OFFER_INTERVAL_NS);
}

static void check_current(dtf_peer *peer)
{
    struct connection *current = peer->current;
    if (!current)
        return;
    if (current->state == CONNECTION_STARTING)
        await_start(peer);
    if (!connection_healthy_lanes(current) || (current->state == CONNECTION_STARTING && current->damaged))
        peer_reset(&peer->base, &current->fault);
}

static void offer_if_needed(dtf_peer *peer)
{
    struct recovery *recovery = &peer->recovery;
    struct connection *live = live_connection(peer);
    if (!peer->offered_by_us || peer->candidate ||
        (peer->current && peer->current->state == CONNECTION_STARTING))
        return;
    if (live && !live->damaged && !recovery->wants_better)
        return;
    if (peer->state == PEER_UP && !is_due(peer, recovery->offer_at))
        return;
    recovery->offer_at = peer->state == PEER_UP ? now(peer) + OFFER_INTERVAL_NS : 0;
    recovery->wants_better = false;
    dtf_error error;
    if (peer_make_offer(peer, &error) != DTF_OK) {
        peer_offer_failed(peer, &error);
        recovery->fault = error;
        loop_schedule(loop_of(peer), &peer->review);
    }
}

static void report_silence(dtf_peer *peer)
{
    struct recovery *recovery = &peer->recovery;
    if (peer->state != PEER_UP || !host_of(peer)->on_peer_silent)
        return;
    bool was_silent = recovery->is_silent;
    uint64_t pinged_at = recovery->heard_at + timeout(peer) / PINGS_PER_TIMEOUT;
    if (recovery->doubted_at >= recovery->heard_at)
        pinged_at = MIN(pinged_at, recovery->doubted_at);
    recovery->is_silent = is_due(peer, pinged_at + SILENCE_NOTICE_NS);
    uint64_t silence = recovery->is_silent ? now(peer) - recovery->heard_at : 0;
    if (recovery->is_silent)
        is_due(peer, now(peer) + SILENCE_NOTICE_NS - silence % SILENCE_NOTICE_NS);
    if (recovery->is_silent || was_silent)
        host_of(peer)->on_peer_silent(peer->base.host_context, silence / NS_PER_MS);
}

/* A card still acknowledges for a frozen process, so only a frame shows that the peer is alive. */
static void check_silence(dtf_peer *peer)
{
    const struct recovery *recovery = &peer->recovery;
    uint64_t limit = peer->state == PEER_UP ? peer->base.engine->peer_timeout_ns : setup_timeout(peer);
    if (!recovery->heard_at || !is_due(peer, recovery->heard_at + limit))
        return;
    dtf_error cause;
    error_format(&cause, DTF_UNAVAILABLE, "nothing came from it for %g s; %s", (double)limit / NS_PER_S,
                 peer->state == PEER_OPENING ? CHECK_THE_FABRIC
                 : recovery->fault.code      ? recovery->fault.message
                                             : silent_peer.message);
    peer_fail(&peer->base, &cause);
}

uint64_t peer_recover(dtf_peer *peer)
{
    static void (*const steps[])(dtf_peer *) = {
        peer_take_in_band, watch_lanes,   check_current,  peer_send_handshake, check_candidate,
        promote_candidate, check_silence, report_silence, probe_rails,         offer_if_needed};
    peer->recovery.wake_at = CLOCK_NEVER;
    for (size_t i = 0; i < COUNT_OF(steps) && peer->state <= PEER_UP; i++)
        steps[i](peer);
    uint64_t wake_at = peer->recovery.wake_at;
    return wake_at == CLOCK_NEVER ? wake_at : wake_at + loop_stalled_ns(loop_of(peer));
}
