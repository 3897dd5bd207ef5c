/* What passes on a session's lanes: each record that arrives goes to its side, and the sides fill frames in
 * order of urgency. */
#include "base/error.h"
#include "plugin/transfer/peer_private.h"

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
        peer_fail(&peer->side, &cause);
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
        peer_fail(&peer->side, &(dtf_error){DTF_INTERNAL, "it sent a message that breaks the protocol"});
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

void peer_handle_frames(dtf_peer *peer)
{
    peer->events.on_connected = on_connected;
    peer->events.on_frame = on_frame;
    peer->events.on_sent = on_sent;
    peer->events.find_landing = find_landing;
    peer->events.on_copied = on_copied;
}

const dtf_error *peer_send_frames(dtf_peer *peer)
{
    if (peer->hello_owed)
        put_hellos(peer);
    if (peer->state == PEER_UP)
        put_traffic(peer);
    else if (peer->state == PEER_LEAVING && !peer->bye_put)
        put_bye(peer);
    return channel_flush(peer->channel, peer->state == PEER_LEAVING);
}
