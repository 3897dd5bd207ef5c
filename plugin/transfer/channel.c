#include "plugin/transfer/channel.h"

#include <stdlib.h>

/* Queue entries that writes leave free, so that a control frame never waits for one. */
#define ROOM_FOR_FRAMES 4

struct lane {
    struct credits credits;
    struct link_ends ends;
    uint8_t *frames;
    unsigned next_frame;
    bool open;
    struct writer records; /* The rest of the open frame. */

    struct link_write batch[LINK_MAX_BATCH]; /* Goes before the open frame. */
    unsigned batch_count;
    size_t batch_bytes;

    unsigned oldest_chunk;
    unsigned chunk_count;
    size_t bytes_in_flight;
    struct chunk chunks[]; /* A ring of queue_depth. */
};

struct channel {
    struct link_session *session;
    unsigned queue_depth;
    unsigned batch_limit;
    uint16_t epoch;
    struct peer_base *peer;
    dtf_error failure;
    lane_set usable;
    lane_set chosen;
    lane_set on_trial;
    unsigned main_lane;
    unsigned stripes;
    size_t rail_bytes_in_flight[WIRE_MAX_RAILS];
    struct lane *lanes[WIRE_MAX_LANES];
};

struct channel *channel_create(struct peer_base *peer, struct link_session *session, uint16_t epoch)
{
    unsigned queue_depth = link_traits(peer->engine->link)->queue_depth;
    struct channel *channel = calloc(1, sizeof *channel);
    if (!channel)
        return NULL;
    channel->session = session;
    channel->queue_depth = queue_depth;
    /* Several batches are in flight, so that the device has work while one is being retired. */
    channel->batch_limit = MIN(LINK_MAX_BATCH, queue_depth / 4 - 1);
    channel->epoch = epoch;
    channel->peer = peer;
    return channel;
}

static void forget(struct channel *channel, lane_set lanes)
{
    FOR_EACH_LANE(i, lanes) {
        free(channel->lanes[i]);
        channel->lanes[i] = NULL;
    }
    channel_drop(channel, lanes);
}

void channel_destroy(struct channel *channel)
{
    forget(channel, channel->chosen | channel->on_trial);
    free(channel);
}

lane_set channel_add(struct channel *channel)
{
    FOR_EACH_LANE(i, link_lanes(channel->session)) {
        struct lane *lane = calloc(1, sizeof *lane + channel->queue_depth * sizeof(struct chunk));
        if (!lane)
            break;
        lane->ends = link_lane_ends(channel->session, i);
        lane->frames = link_frames(channel->session, i, &lane->credits.window);
        channel->lanes[i] = lane;
        channel->on_trial |= LANE_BIT(i);
    }
    channel->usable |= channel->on_trial;
    return channel->on_trial;
}

void channel_choose(struct channel *channel, lane_set lanes)
{
    if (!channel->chosen)
        channel->main_lane = FIRST_LANE(lanes);
    forget(channel, channel->on_trial & ~lanes);
    channel->on_trial = 0;
    channel->chosen |= lanes;
    channel->stripes = (unsigned)__builtin_popcountll(channel->chosen);
}

void channel_drop(struct channel *channel, lane_set lanes)
{
    channel->usable &= ~lanes;
}

/* A frame's buffer is free again when its credit is: the peer has read it by then. */
static uint8_t *next_frame(const struct lane *lane)
{
    return lane->frames + (size_t)lane->next_frame * WIRE_FRAME_SIZE;
}

static bool can_open(const struct channel *channel, unsigned index, enum urgency urgency)
{
    return (channel->usable & LANE_BIT(index)) && credits_allow(&channel->lanes[index]->credits, urgency) &&
           link_room(channel->session, index) > 0;
}

static void open_frame(struct lane *lane)
{
    lane->open = true;
    lane->records = writer_of(next_frame(lane) + WIRE_HEADER_SIZE, WIRE_FRAME_SIZE - WIRE_HEADER_SIZE);
}

static void post_frame(struct channel *channel, unsigned index, bool report)
{
    struct lane *lane = channel->lanes[index];
    uint8_t *frame = next_frame(lane);
    wire_write_header(frame, (struct wire_header){channel->epoch, credits_spend(&lane->credits)});
    size_t size = WIRE_FRAME_SIZE - lane->records.left;
    counter_add(&channel->peer->counters.messages_sent, 1);
    counter_add(&channel->peer->rails[lane->ends.ours].bytes_sent, size + lane->batch_bytes);
    /* A lane on trial fails alone, by its silence. */
    if (channel->failure.code == DTF_OK)
        link_post(channel->session, index, lane->batch, lane->batch_count, frame, size, report,
                  channel->chosen & LANE_BIT(index) ? &channel->failure : NULL);
    lane->next_frame = (lane->next_frame + 1) % lane->credits.window;
    lane->open = false;
    lane->batch_count = 0;
    lane->batch_bytes = 0;
}

/* Whether the open frame has room for `size` bytes, or a new one can be opened. */
static bool make_room(struct channel *channel, unsigned index, size_t size, enum urgency urgency)
{
    struct lane *lane = channel->lanes[index];
    if (lane->open && lane->records.left < size)
        post_frame(channel, index, false);
    return lane->open || can_open(channel, index, urgency);
}

static struct writer *records_of(struct lane *lane)
{
    if (!lane->open)
        open_frame(lane);
    return &lane->records;
}

OUT_OF_LINE static struct writer *room_on(struct channel *channel, unsigned index, size_t size,
                                          enum urgency urgency)
{
    return make_room(channel, index, size, urgency) ? records_of(channel->lanes[index]) : NULL;
}

bool channel_put_on(struct channel *channel, unsigned index, const struct wire_record *record,
                    enum urgency urgency)
{
    struct writer *records = room_on(channel, index, wire_record_size(record), urgency);
    if (records)
        wire_write_record(records, record);
    return records != NULL;
}

struct writer *channel_room(struct channel *channel, size_t size, enum urgency urgency)
{
    struct lane *lane = channel->lanes[channel->main_lane];
    return lane->open && lane->records.left >= size ? &lane->records
                                                    : room_on(channel, channel->main_lane, size, urgency);
}

bool channel_ready(struct channel *channel, enum wire_type type)
{
    return make_room(channel, channel->main_lane, wire_bare_size(type), URGENCY_DATA);
}

bool channel_has_frame(const struct channel *channel)
{
    const struct lane *lane = channel->lanes[channel->main_lane];
    return lane->open || credits_due(&lane->credits);
}

uint32_t channel_open_frame(const struct channel *channel)
{
    return channel->lanes[channel->main_lane]->credits.sent + 1;
}

uint32_t channel_read_frame(const struct channel *channel)
{
    return channel->lanes[channel->main_lane]->credits.returned;
}

uint32_t channel_chunk_size(const struct channel *channel, uint64_t payload_size)
{
    if (channel->stripes == 1)
        return CHANNEL_CHUNK_SIZE;
    uint64_t share = roundup(howmany(payload_size, channel->stripes), CHANNEL_LEAST_STRIPE);
    return (uint32_t)MIN(share, CHANNEL_CHUNK_SIZE);
}

static bool takes_write(struct channel *channel, unsigned index)
{
    struct lane *lane = channel->lanes[index];
    if (lane->batch_count == channel->batch_limit || lane->batch_bytes >= CHANNEL_CHUNK_SIZE)
        post_frame(channel, index, false);
    return lane->bytes_in_flight < CHANNEL_MAX_IN_FLIGHT && lane->chunk_count < channel->queue_depth &&
           make_room(channel, index, wire_bare_size(WIRE_LANDED), URGENCY_DATA) &&
           link_room(channel->session, index) > lane->batch_count + 1 + ROOM_FOR_FRAMES;
}

int channel_lane_for_write(struct channel *channel, struct reach reach)
{
    int best = -1;
    size_t least = SIZE_MAX;
    FOR_EACH_LANE(i, channel->usable & channel->chosen) {
        const struct lane *lane = channel->lanes[i];
        if (!(reach.ours >> lane->ends.ours & reach.theirs >> lane->ends.theirs & 1))
            continue;
        size_t cost = channel_lane_cost(
            lane->ends, reach.near, lane->bytes_in_flight + channel->rail_bytes_in_flight[lane->ends.ours]);
        if (takes_write(channel, i) && cost < least) {
            best = (int)i;
            least = cost;
        }
    }
    return best;
}

lane_set channel_vital_lanes(const struct channel *channel)
{
    lane_set vital = 0;
    unsigned bundles = 0;
    FOR_EACH_LANE(i, channel->chosen) {
        const struct lane *lane = channel->lanes[i];
        if (lane->chunk_count > 0 || !(bundles >> lane->ends.bundle & 1))
            vital |= LANE_BIT(i);
        bundles |= 1U << lane->ends.bundle;
    }
    return vital;
}

rail_set channel_rails_to(const struct channel *channel, rail_set theirs)
{
    unsigned rails = 0;
    FOR_EACH_LANE(i, channel->chosen)
        rails |= (theirs >> channel->lanes[i]->ends.theirs & 1U) << channel->lanes[i]->ends.ours;
    return (rail_set)rails;
}

struct link_ends channel_lane_ends(const struct channel *channel, unsigned index)
{
    return channel->lanes[index]->ends;
}

void channel_write(struct channel *channel, unsigned index, const struct link_write *write,
                   struct chunk chunk)
{
    struct lane *lane = channel->lanes[index];
    wire_write_record(records_of(lane), &(struct wire_record){.type = WIRE_LANDED,
                                                              .id = write->id,
                                                              .offset = write->offset,
                                                              .length = write->source.size});
    lane->batch[lane->batch_count++] = *write;
    lane->batch_bytes += write->source.size;
    lane->chunks[(lane->oldest_chunk + lane->chunk_count++) % channel->queue_depth] = chunk;
    lane->bytes_in_flight += chunk.length;
    channel->rail_bytes_in_flight[lane->ends.ours] += chunk.length;
}

bool channel_retire(struct channel *channel, unsigned index, struct chunk *chunk)
{
    if (!channel->lanes[index] || channel->lanes[index]->chunk_count == 0)
        return false;
    struct lane *lane = channel->lanes[index];
    *chunk = lane->chunks[lane->oldest_chunk];
    lane->oldest_chunk = (lane->oldest_chunk + 1) % channel->queue_depth;
    lane->chunk_count--;
    lane->bytes_in_flight -= chunk->length;
    channel->rail_bytes_in_flight[lane->ends.ours] -= chunk->length;
    return true;
}

const dtf_error *channel_flush(struct channel *channel, bool report)
{
    FOR_EACH_LANE(i, channel->usable) {
        struct lane *lane = channel->lanes[i];
        if (!lane->open && credits_due(&lane->credits) && can_open(channel, i, URGENCY_CREDITS))
            open_frame(lane);
        if (lane->open)
            post_frame(channel, i, report);
    }
    return channel->failure.code == DTF_OK ? NULL : &channel->failure;
}

bool channel_receive(struct channel *channel, unsigned index, struct reader *frame)
{
    struct wire_header header;
    return wire_read_header(frame, &header) && header.epoch == channel->epoch &&
           credits_receive(&channel->lanes[index]->credits, header.consumed);
}
