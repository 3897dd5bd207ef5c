#include "plugin/transfer/sink.h"

#include "base/buffer.h"
#include "plugin/transfer/regions.h"

/* Not linear, so that one chunk can't stand in for another in `edges`. */
static uint64_t scramble(uint64_t offset)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t bits = (offset + odd) * odd;
    bits = (bits ^ bits >> 32) * odd;
    return bits ^ bits >> 29;
}

bool sink_open(struct sink *sink, struct peer_base *peer, const dtf_buffer *buffer)
{
    *sink = (struct sink){.buffer = buffer,
                          .edges = scramble(0),
                          .memory = regions_find(peer->engine->regions, buffer, DTF_ACCESS_RECEIVE)};
    return sink->memory != NULL;
}

void sink_rewind(struct sink *sink, struct peer_base *peer)
{
    dtf_plugin *engine = peer->engine;
    loop_note_bulk(engine->loop, -(int64_t)(sink->granted - sink->landed));
    uint64_t whole = MIN(sink->whole, sink->landed);
    for (struct piece *piece; (piece = SLIST_FIRST(&sink->pieces));) {
        SLIST_REMOVE_HEAD(&sink->pieces, entry);
        /* What has landed in a slice is lost with it. */
        whole = MIN(whole, piece->offset);
        staging_give_back(engine->receive_staging, &peer->receive_share, piece);
    }
    sink->granted = sink->landed = sink->final_size = whole;
    sink->whole = sink->mark = sink->furthest = whole;
    sink->missing = 0;
    sink->edges = scramble(whole);
}

void sink_close(struct sink *sink, struct peer_base *peer)
{
    if (!sink->buffer)
        return;
    sink_rewind(sink, peer);
    *sink = (struct sink){0};
}

static void grant(struct sink *sink, struct peer_base *peer, uint64_t length)
{
    sink->granted += length;
    sink->final_size = sink->granted;
    loop_note_bulk(peer->engine->loop, (int64_t)length);
}

static void set_target(struct wire_target *target, const dtf_buffer *buffer, uint64_t offset,
                       const struct link_memory *memory)
{
    target->key_count = memory->rail_count;
    target->near = memory->near;
    target->address = (uintptr_t)buffer->data + offset;
    memcpy(target->keys, memory->remote_keys, sizeof target->keys);
}

struct wire_target sink_target(const struct sink *sink)
{
    struct wire_target target;
    set_target(&target, sink->buffer, sink->granted, sink->memory);
    return target;
}

void sink_grant_all(struct sink *sink, struct peer_base *peer)
{
    grant(sink, peer, sink->buffer->size);
}

bool sink_grant_next(struct sink *sink, struct peer_base *peer, struct wire_record *record)
{
    record->offset = sink->granted;
    record->length = sink->buffer->size - sink->granted;
    if (sink->memory) {
        record->target = sink_target(sink);
    } else {
        struct piece *piece = staging_take(peer->engine->receive_staging, &peer->receive_share, sink->buffer,
                                           record->offset, record->length);
        if (!piece)
            return false;
        piece->filled = 0;
        SLIST_INSERT_HEAD(&sink->pieces, piece, entry);
        record->length = piece->buffer.size;
        set_target(&record->target, &piece->buffer, 0, &piece->memory);
    }
    grant(sink, peer, record->length);
    return true;
}

const dtf_buffer *sink_find(const struct sink *sink, uint64_t offset, uint64_t length)
{
    bool granted = sink->memory && length <= sink->granted && offset <= sink->granted - length;
    return granted ? sink->buffer : NULL;
}

static bool fill_piece(struct sink *sink, struct peer_base *peer, uint64_t offset, uint64_t length)
{
    struct piece *piece = SLIST_FIRST(&sink->pieces);
    while (piece && (offset < piece->offset || offset + length > piece->offset + piece->buffer.size))
        piece = SLIST_NEXT(piece, entry);
    if (!piece || length > piece->buffer.size - piece->filled)
        return false;
    piece->filled += (uint32_t)length;
    if (piece->filled < piece->buffer.size)
        return true;
    if (!piece->in_place) {
        buffer_write(sink->buffer, piece->offset, piece->buffer.data, piece->buffer.size);
        counter_add(&peer->counters.copied_bytes, piece->buffer.size);
    }
    SLIST_REMOVE(&sink->pieces, piece, piece, entry);
    staging_give_back(peer->engine->receive_staging, &peer->receive_share, piece);
    return true;
}

static void close_gaps(struct sink *sink, uint64_t offset, uint64_t length)
{
    sink->furthest = MAX(sink->furthest, offset + length);
    if (offset < sink->mark)
        sink->missing -= MIN(length, sink->missing);
    if (sink->missing > 0)
        return;
    sink->missing = sink->furthest - MIN(sink->landed, sink->furthest);
    sink->whole = sink->missing > 0 ? sink->mark : sink->furthest;
    sink->mark = sink->furthest;
}

/* Once the chunks add up to the furthest one's end, they must cover all before it. Then their inner edges
 * cancel out. */
static bool note_edges(struct sink *sink, uint64_t offset, uint64_t length)
{
    uint64_t furthest = MAX(sink->furthest, offset + length);
    sink->edges += scramble(offset + length) - scramble(offset);
    return sink->landed + length < furthest ||
           (sink->landed + length == furthest && sink->edges == scramble(furthest));
}

bool sink_record(struct sink *sink, struct peer_base *peer, uint64_t offset, uint64_t length)
{
    if (length == 0 || offset + length > sink->granted || length > sink->final_size - sink->landed ||
        !note_edges(sink, offset, length) || (!sink->memory && !fill_piece(sink, peer, offset, length)))
        return false;
    sink->landed += length;
    close_gaps(sink, offset, length);
    loop_note_bulk(peer->engine->loop, -(int64_t)length);
    return true;
}

bool sink_end(struct sink *sink, uint64_t total)
{
    if (total < sink->landed || total > sink->final_size)
        return false;
    sink->final_size = total;
    return true;
}
