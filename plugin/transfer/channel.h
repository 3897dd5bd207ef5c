/* A connection's lanes, as the protocol uses them: records are packed into frames, frames spend credits, and
 * the payload bytes in flight are bounded. */
#ifndef DTF_TRANSFER_CHANNEL_H
#define DTF_TRANSFER_CHANNEL_H

#include "base/macros.h"
#include "plugin/transfer/credits.h"
#include "plugin/transfer/peer_base.h"
#include "plugin/transfer/records.h"

/* The largest write. Fetches take turns, one chunk each. */
#define CHANNEL_CHUNK_SIZE MIB
/* The smallest chunk into which a payload is striped over lanes. */
#define CHANNEL_LEAST_STRIPE (256 * KIB)
/* On each lane. It covers a wake-up at 400 Gbit/s, and bounds what a small message can be stuck behind. */
#define CHANNEL_MAX_IN_FLIGHT (4 * MIB)

struct channel;
struct piece;

/* A write that is in flight, and what must be kept until it has been sent. */
struct chunk {
    dtf_request *request;
    struct piece *piece;
    uint32_t length;
};

/* The rails that are on the NUMA nodes of a write's source and of its target. */
struct nearness {
    rail_set ours;
    rail_set theirs;
};

/* The rails on which a write's source and its target are registered. */
struct reach {
    rail_set ours;
    rail_set theirs;
    struct nearness near;
};

/* A write takes the lane of the least cost that has room: a near one, and among equals the least loaded. Its
 * load is its own bytes in flight and its rail's, so that an idle rail comes before another lane of a busy
 * one. */
static inline size_t channel_lane_cost(struct link_ends ends, struct nearness near, size_t load)
{
    size_t distance = !(near.ours >> ends.ours & 1) + !(near.theirs >> ends.theirs & 1);
    return distance * WIRE_MAX_LANES * CHANNEL_MAX_IN_FLIGHT + load;
}

/* It has no lane yet. NULL if memory ran out. */
struct channel *channel_create(struct peer_base *peer, struct link_session *session, uint16_t epoch);
void channel_destroy(struct channel *channel);

/* Takes the lanes of the link's round, which can carry frames from then on. Returns those that it has memory
 * for.
 */
lane_set channel_add(struct channel *channel);
/* Lets these of them carry writes, and forgets the others. The first that is ever chosen is the main lane. */
void channel_choose(struct channel *channel, lane_set lanes);
/* Stops using these lanes. */
void channel_drop(struct channel *channel, lane_set lanes);

/* Adds a record to the lane's next frame. False if the lane can't take it now. */
bool channel_put_on(struct channel *channel, unsigned lane, const struct wire_record *record,
                    enum urgency urgency);
/* Room for a record of this size on the main lane, or NULL. The next five also use the main lane. */
struct writer *channel_room(struct channel *channel, size_t size, enum urgency urgency);

ALWAYS_INLINE bool channel_put(struct channel *channel, const struct wire_record *record,
                               enum urgency urgency)
{
    struct writer *records = channel_room(channel, wire_record_size(record), urgency);
    if (records)
        wire_write_record(records, record);
    return records != NULL;
}

/* Whether a record of this type, with no variable-length bytes, can be put now as data. */
bool channel_ready(struct channel *channel, enum wire_type type);
/* Whether a frame will be sent anyway, so that a record costs no extra one. */
bool channel_has_frame(const struct channel *channel);
/* The numbers of the open frame, and of the last frame that the peer has read. They wrap. */
uint32_t channel_open_frame(const struct channel *channel);
uint32_t channel_read_frame(const struct channel *channel);

/* The most that one write should carry of a payload of this size. */
uint32_t channel_chunk_size(const struct channel *channel, uint64_t payload_size);
/* The best lane that is sure to take a channel_write now, or -1. */
int channel_lane_for_write(struct channel *channel, struct reach reach);
/* The first chosen lane of each bundle, and any other that has writes in flight. */
lane_set channel_vital_lanes(const struct channel *channel);
/* Our rails that have a lane for writes to one of `theirs`. */
rail_set channel_rails_to(const struct channel *channel, rail_set theirs);
struct link_ends channel_lane_ends(const struct channel *channel, unsigned lane);
/* Queues the write, and behind it its LANDED record. */
void channel_write(struct channel *channel, unsigned lane, const struct link_write *write,
                   struct chunk chunk);
/* Takes the lane's oldest chunk, once it has been sent or the link is closed. False if there is none. */
bool channel_retire(struct channel *channel, unsigned lane, struct chunk *chunk);

/* Posts what has been put, and credits that are due. With `report`, the link says when it has been sent.
 * Returns the first failure of the link, if there has been one. */
const dtf_error *channel_flush(struct channel *channel, bool report);

/* Reads a frame's header and takes its credits. False if the header breaks the protocol. */
bool channel_receive(struct channel *channel, unsigned lane, struct reader *frame);

#endif
