#include "plugin/transfer/peer.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/sized.h"
#include "plugin/transfer/blob.h"
#include "plugin/transfer/fetcher.h"
#include "plugin/transfer/replier.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>

/* How long a session that we close may take to send its last ACKs and its BYE. */
#define LEAVE_TIMEOUT_NS (250 * NS_PER_MS)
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

static const dtf_plugin_host *host_of(const dtf_peer *peer)
{
    return &peer->side.engine->host;
}

static struct loop *loop_of(const dtf_peer *peer)
{
    return peer->side.engine->loop;
}

static void free_peer(dtf_peer *peer)
{
    if (peer->fetcher)
        fetcher_destroy(peer->fetcher);
    if (peer->replier)
        replier_destroy(peer->replier);
    blob_free(&peer->handshake_bytes);
    free(peer);
}

static void make_offer(dtf_peer *peer, bool again);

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
        make_offer(peer, true);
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

static void fail(struct side *side, const dtf_error *cause)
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
    fail(&CONTAINER_OF(events, dtf_peer, events)->side, cause);
}

static void set_timer(dtf_peer *peer, uint64_t at)
{
    if (!loop_set_timer(loop_of(peer), &peer->timer, at))
        fail(&peer->side, &(dtf_error){DTF_RESOURCE_EXHAUSTED, "out of memory"});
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
        fail(&peer->side, &cause);
    } else if (now >= peer->heard_at + interval) {
        peer->beat_owed = WIRE_PING;
        side_wake(&peer->side);
        set_timer(peer, MIN(now + interval, peer->heard_at + timeout));
    } else {
        set_timer(peer, peer->heard_at + interval);
    }
}

static void come_up(dtf_peer *peer)
{
    peer->state = PEER_UP;
    link_describe(peer->session, peer->path, sizeof peer->path);
    host_of(peer)->on_peer_up(peer->side.host_context, peer->path);
}

static bool receive_record(dtf_peer *peer, unsigned lane, const struct wire_record *record)
{
    unsigned lane_bit = 1U << lane;
    if (!(peer->hello_heard & lane_bit)) {
        if (record->type != WIRE_HELLO || !wire_token_matches(peer->handshake.token, record->key))
            return false;
        peer->hello_heard |= lane_bit;
        peer->hello_owed |= peer->offered_by_us ? 0 : lane_bit;
        if (peer->state == PEER_GREETING && peer->hello_heard == peer->all_lanes)
            come_up(peer);
        return true;
    }
    /* The peer has had all its HELLOs, and ours on another lane is only behind. */
    if (peer->state == PEER_GREETING && peer->offered_by_us)
        come_up(peer);
    /* While we leave, all that still matters is which of our replies were taken. */
    if (peer->state == PEER_LEAVING)
        return record->type != WIRE_ACK || replier_receive(peer->replier, record);
    if (peer->state != PEER_UP || (lane != 0 && record->type != WIRE_LANDED))
        return false;
    switch (record->type) {
    case WIRE_PING:
        peer->beat_owed = WIRE_PONG;
        return true;
    case WIRE_PONG:
        return true;
    case WIRE_BYE: {
        dtf_error cause;
        error_format(&cause, DTF_UNAVAILABLE, "it closed the session: %.*s", (int)record->payload.size,
                     (const char *)record->payload.data);
        fail(&peer->side, &cause);
        return true;
    }
    case WIRE_REQUEST:
    case WIRE_GRANT:
    case WIRE_ACK:
    case WIRE_CANCEL:
        loop_note_traffic(loop_of(peer));
        return replier_receive(peer->replier, record);
    case WIRE_INLINE:
    case WIRE_OFFER:
    case WIRE_LANDED:
    case WIRE_ENDED:
        loop_note_traffic(loop_of(peer));
        return fetcher_receive(peer->fetcher, record);
    default:
        return false;
    }
}

static void on_frame(struct link_events *events, unsigned lane, const void *frame, size_t size)
{
    dtf_peer *peer = CONTAINER_OF(events, dtf_peer, events);
    struct reader reader = reader_of(frame, size);
    bool valid = peer->channel && channel_receive(peer->channel, lane, &reader);
    peer->heard_at = loop_now(loop_of(peer));
    side_wake(&peer->side);
    while (valid && reader.left > 0 && peer->state < PEER_DRAINING) {
        struct wire_record record;
        valid = wire_read_record(&reader, &record) && receive_record(peer, lane, &record);
    }
    if (!valid)
        fail(&peer->side, &(dtf_error){DTF_INTERNAL, "it sent a message that breaks the protocol"});
}

static void on_sent(struct link_events *events, unsigned lane, unsigned writes)
{
    dtf_peer *peer = CONTAINER_OF(events, dtf_peer, events);
    struct chunk chunk;
    if (writes > 0)
        loop_note_traffic(loop_of(peer));
    for (; writes > 0 && channel_retire(peer->channel, lane, &chunk); writes--)
        replier_retire(peer->replier, &chunk);
    side_wake(&peer->side);
}

static void *find_landing(struct link_events *events, uint64_t id, uint64_t offset, uint32_t length)
{
    return fetcher_find_landing(CONTAINER_OF(events, dtf_peer, events)->fetcher, id, offset, length);
}

static void on_copied(struct link_events *events, size_t bytes)
{
    counter_add(&CONTAINER_OF(events, dtf_peer, events)->side.tally.copied_bytes, bytes);
}

static void on_connected(struct link_events *events)
{
    dtf_peer *peer = CONTAINER_OF(events, dtf_peer, events);
    peer->hello_owed = peer->all_lanes;
    side_wake(&peer->side);
}

static void put_hellos(dtf_peer *peer)
{
    /* A fabric that drops large packets is found now, and not by a transfer that hangs. */
    static const char padding[WIRE_MAX_PAYLOAD];
    struct wire_record hello = {.type = WIRE_HELLO,
                                .key = {peer->handshake.token, WIRE_TOKEN_SIZE},
                                .payload = {padding, sizeof padding}};
    for (unsigned lane = 0; lane < WIRE_MAX_LANES; lane++)
        if ((peer->hello_owed & (1U << lane)) && channel_put(peer->channel, lane, &hello, URGENCY_CONTROL))
            peer->hello_owed &= ~(1U << lane);
}

static void put_traffic(dtf_peer *peer)
{
    struct channel *channel = peer->channel;
    if (peer->beat_owed &&
        channel_put(channel, 0, &(struct wire_record){.type = peer->beat_owed}, URGENCY_CONTROL))
        peer->beat_owed = 0;
    replier_put_endings(peer->replier, channel);
    fetcher_put_settlements(peer->fetcher, channel, false);
    fetcher_put_requests(peer->fetcher, channel);
    replier_put_replies(peer->replier, channel);
    if (channel_has_frame(channel))
        fetcher_put_settlements(peer->fetcher, channel, true);
}

static void put_bye(dtf_peer *peer)
{
    const char *why = peer->close_reason.message;
    struct wire_record bye = {.type = WIRE_BYE, .payload = {why, strlen(why)}};
    peer->bye_put = fetcher_put_settlements(peer->fetcher, peer->channel, true) &&
                    channel_put(peer->channel, 0, &bye, URGENCY_CONTROL);
}

static void bury(dtf_peer *peer)
{
    struct loop *loop = loop_of(peer);
    dtf_peer_counters totals = {.struct_size = sizeof totals};
    peer_counters(peer, &totals);
    host_of(peer)->on_peer_closed(peer->side.host_context, &totals);
    free_peer(peer);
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
    if (peer->hello_owed)
        put_hellos(peer);
    if (peer->state == PEER_UP)
        put_traffic(peer);
    else if (peer->state == PEER_LEAVING && !peer->bye_put)
        put_bye(peer);
    const dtf_error *failure = channel_flush(peer->channel, peer->state == PEER_LEAVING);
    if (failure)
        fail(&peer->side, failure);
    else if (peer->bye_put &&
             link_room(peer->session, 0) == link_traits(peer->side.engine->link)->queue_depth)
        close_link(peer, PEER_DRAINING);
}

static dtf_code start_greeting(dtf_peer *peer, dtf_error *error)
{
    dtf_plugin *engine = peer->side.engine;
    link_describe(peer->session, peer->path, sizeof peer->path);
    peer->channel = channel_create(peer->session, link_traits(engine->link)->queue_depth,
                                   peer->handshake.epoch, &peer->side.tally.messages_sent);
    peer->heard_at = loop_now(engine->loop);
    if (!peer->channel || !loop_set_timer(engine->loop, &peer->timer,
                                          peer->heard_at + engine->peer_timeout_ns / PINGS_PER_TIMEOUT))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    peer->all_lanes = (1U << link_lane_count(peer->session)) - 1;
    peer->state = PEER_GREETING;
    return DTF_OK;
}

static dtf_code fill_random(void *data, size_t size, dtf_error *error)
{
    if (getrandom(data, size, 0) != (ssize_t)size)
        return error_set(error, DTF_INTERNAL, "getrandom: %s", strerror(errno));
    return DTF_OK;
}

static void make_offer(dtf_peer *peer, bool again)
{
    char offer[DTF_PLUGIN_MAX_HANDSHAKE];
    struct writer writer = writer_of(offer, sizeof offer);
    dtf_error error;
    peer->state = PEER_OFFERED;
    peer->handshake = (struct wire_handshake){0};
    dtf_code code = fill_random(&peer->handshake.session, sizeof peer->handshake.session, &error);
    wire_write_handshake(&writer, &peer->handshake);
    if (code == DTF_OK &&
        link_offer(peer->side.engine->link, &peer->events, again, &writer, &peer->session, &error) == DTF_OK)
        host_of(peer)->on_offer(peer->side.host_context, (dtf_bytes){offer, sizeof offer - writer.left});
    else
        fail(&peer->side, &error);
}

static void run_connect(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, begin);
    loop_hold(loop_of(peer));
    make_offer(peer, false);
}

static dtf_code answer_offer(dtf_peer *peer, struct writer *answer, dtf_error *error)
{
    dtf_bytes bytes = blob_bytes(&peer->handshake_bytes);
    struct reader offer = reader_of(bytes.data, bytes.size);
    dtf_code code = wire_read_handshake(&offer, &peer->handshake, error);
    if (code != DTF_OK)
        return code;
    if (peer->handshake.epoch != 0)
        return error_set(error, DTF_ABORTED, "there is no such session to resume");
    code = fill_random(peer->handshake.token, WIRE_TOKEN_SIZE, error);
    if (code != DTF_OK)
        return code;
    wire_write_handshake(answer, &peer->handshake);
    return link_accept(peer->side.engine->link, &peer->events, peer->handshake.token, &offer, answer,
                       &peer->session, error);
}

static void run_accept(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, begin);
    char answer[DTF_PLUGIN_MAX_HANDSHAKE];
    struct writer writer = writer_of(answer, sizeof answer);
    dtf_error error;
    if (answer_offer(peer, &writer, &error) != DTF_OK) {
        host_of(peer)->on_answer(peer->side.host_context, &error, (dtf_bytes){0}, NULL);
        free_peer(peer);
        return;
    }
    loop_hold(loop_of(peer));
    host_of(peer)->on_answer(peer->side.host_context, NULL, (dtf_bytes){answer, sizeof answer - writer.left},
                             peer);
    if (start_greeting(peer, &error) != DTF_OK)
        fail(&peer->side, &error);
}

static dtf_code take_answer(dtf_peer *peer, dtf_error *error)
{
    if (peer->handshake_failure.code != DTF_OK)
        return error_copy(error, &peer->handshake_failure);
    dtf_bytes bytes = blob_bytes(&peer->handshake_bytes);
    struct reader answer = reader_of(bytes.data, bytes.size);
    struct wire_handshake theirs;
    dtf_code code = wire_read_handshake(&answer, &theirs, error);
    if (code != DTF_OK)
        return code;
    if (theirs.session != peer->handshake.session || theirs.epoch != peer->handshake.epoch)
        return error_set(error, DTF_INVALID_ARGUMENT, "the answer is to another offer");
    peer->handshake = theirs;
    code = link_finish(peer->session, theirs.token, &answer, error);
    return code == DTF_OK ? start_greeting(peer, error) : code;
}

static void run_finish(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, finish);
    dtf_error error;
    if (peer->state == PEER_OFFERED && take_answer(peer, &error) != DTF_OK)
        fail(&peer->side, &error);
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

static dtf_peer *new_peer(dtf_plugin *engine, const char *name, void *context)
{
    dtf_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    (void)snprintf(peer->name, sizeof peer->name, "%s", name);
    peer->side = (struct side){
        .engine = engine, .name = peer->name, .host_context = context, .pump.run = pump, .fail = fail};
    peer->events = (struct link_events){on_connected, on_frame,  on_sent,       find_landing,
                                        on_copied,    on_broken, on_start_over, on_closed};
    peer->timer.fire = on_timer;
    peer->finish.run = run_finish;
    peer->close.run = run_close;
    peer->fetcher = fetcher_create(&peer->side);
    peer->replier = replier_create(&peer->side);
    if (peer->fetcher && peer->replier)
        return peer;
    free_peer(peer);
    return NULL;
}

dtf_code peer_connect(dtf_plugin *engine, const char *name, void *context, dtf_peer **created,
                      dtf_error *error)
{
    dtf_peer *peer = new_peer(engine, name, context);
    if (!peer)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "connect to %s: out of memory", name);
    peer->offered_by_us = true;
    peer->begin.run = run_connect;
    *created = peer;
    loop_submit(engine->loop, &peer->begin);
    return DTF_OK;
}

static dtf_code keep_handshake(dtf_peer *peer, dtf_bytes bytes, dtf_error *error)
{
    if (bytes.size > DTF_PLUGIN_MAX_HANDSHAKE)
        return error_set(error, DTF_INVALID_ARGUMENT, "the handshake has %zu bytes; the limit is %d",
                         bytes.size, DTF_PLUGIN_MAX_HANDSHAKE);
    if (!blob_set(&peer->handshake_bytes, bytes))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "keep the handshake: out of memory");
    return DTF_OK;
}

dtf_code peer_accept(dtf_plugin *engine, const char *name, void *context, dtf_bytes offer, dtf_error *error)
{
    dtf_peer *peer = new_peer(engine, name, context);
    if (!peer)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "accept %s: out of memory", name);
    dtf_code code = keep_handshake(peer, offer, error);
    if (code != DTF_OK) {
        free_peer(peer);
        return code;
    }
    peer->begin.run = run_accept;
    loop_submit(engine->loop, &peer->begin);
    return DTF_OK;
}

void peer_finish(dtf_peer *peer, const dtf_error *failure, dtf_bytes answer)
{
    if (failure)
        error_copy(&peer->handshake_failure, failure);
    else
        keep_handshake(peer, answer, &peer->handshake_failure);
    loop_submit(loop_of(peer), &peer->finish);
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
