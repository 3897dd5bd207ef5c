/* A session's lanes, as the protocol uses them: records are packed into frames, frames spend credits, and the
 * payload bytes in flight are bounded. */
#ifndef DTF_TRANSFER_CHANNEL_H
#define DTF_TRANSFER_CHANNEL_H

#include "base/macros.h"
#include "plugin/transfer/counter.h"
#include "plugin/transfer/credits.h"
#include "plugin/transfer/link.h"

/* The most that one write carries, so the most that a fetch moves in its turn. */
#define CHANNEL_CHUNK_SIZE MIB
/* On a lane. It covers a wake-up at 400 Gbit/s, and is all that a small message can be stuck behind. */
#define CHANNEL_MAX_IN_FLIGHT (4 * MIB)

struct channel;
struct piece;

/* A write that is in flight, and what must be kept until it has been sent. */
struct chunk {
    dtf_request *request;
    struct piece *piece;
    uint32_t length;
};

/* NULL if memory ran out. */
struct channel *channel_create(struct link_session *session, unsigned queue_depth, uint16_t epoch,
                               struct counter *frames_sent);
void channel_destroy(struct channel *channel);

/* Adds a record to the lane's next frame. False if the lane can't take it now. */
bool channel_put(struct channel *channel, unsigned lane, const struct wire_record *record,
                 enum urgency urgency);
/* Whether lane 0 is sure to take a record of this type, without bytes, as data now. */
bool channel_ready(struct channel *channel, enum wire_type type);
/* Whether a record on lane 0 would ride in a frame that is going anyway. */
bool channel_has_frame(const struct channel *channel);

/* The least loaded lane that is sure to take a channel_write now, or -1. */
int channel_lane_for_write(struct channel *channel);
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
