#include "plugin/transfer/landing.h"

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

bool landing_open(struct landing *landing, struct side *side, const dtf_buffer *buffer)
{
    *landing = (struct landing){.buffer = buffer,
                                .edges = scramble(0),
                                .memory = regions_find(side->engine->regions, buffer, DTF_ACCESS_RECEIVE)};
    return landing->memory != NULL;
}

void landing_rewind(struct landing *landing, struct side *side)
{
    dtf_plugin *engine = side->engine;
    loop_note_bulk(engine->loop, -(int64_t)(landing->granted - landing->landed));
    uint64_t whole = MIN(landing->whole, landing->landed);
    for (struct piece *piece; (piece = SLIST_FIRST(&landing->pieces));) {
        SLIST_REMOVE_HEAD(&landing->pieces, entry);
        /* What has landed in a slice is lost with it. */
        whole = MIN(whole, piece->offset);
        staging_give_back(engine->receive_staging, &side->receive_share, piece);
    }
    landing->granted = landing->landed = landing->coming = whole;
    landing->whole = landing->mark = landing->furthest = whole;
    landing->missing = 0;
    landing->edges = scramble(whole);
}

void landing_close(struct landing *landing, struct side *side)
{
    if (!landing->buffer)
        return;
    landing_rewind(landing, side);
    *landing = (struct landing){0};
}

static void grant(struct landing *landing, struct side *side, uint64_t length)
{
    landing->granted += length;
    landing->coming = landing->granted;
    loop_note_bulk(side->engine->loop, (int64_t)length);
}

static void aim(struct wire_target *target, const dtf_buffer *buffer, uint64_t offset,
                const struct link_memory *memory)
{
    target->key_count = memory->rail_count;
    target->near = memory->near;
    target->address = (uintptr_t)buffer->data + offset;
    memcpy(target->keys, memory->remote_keys, sizeof target->keys);
}

struct wire_target landing_target(const struct landing *landing)
{
    struct wire_target target;
    aim(&target, landing->buffer, landing->granted, landing->memory);
    return target;
}

void landing_grant_all(struct landing *landing, struct side *side)
{
    grant(landing, side, landing->buffer->size);
}

bool landing_grant_next(struct landing *landing, struct side *side, struct wire_record *record)
{
    record->offset = landing->granted;
    record->length = landing->buffer->size - landing->granted;
    if (landing->memory) {
        record->target = landing_target(landing);
    } else {
        struct piece *piece = staging_take(side->engine->receive_staging, &side->receive_share,
                                           landing->buffer, record->offset, record->length);
        if (!piece)
            return false;
        piece->filled = 0;
        SLIST_INSERT_HEAD(&landing->pieces, piece, entry);
        record->length = piece->buffer.size;
        aim(&record->target, &piece->buffer, 0, &piece->memory);
    }
    grant(landing, side, record->length);
    return true;
}

const dtf_buffer *landing_find(const struct landing *landing, uint64_t offset, uint64_t length)
{
    bool granted = landing->memory && length <= landing->granted && offset <= landing->granted - length;
    return granted ? landing->buffer : NULL;
}

static bool fill_piece(struct landing *landing, struct side *side, uint64_t offset, uint64_t length)
{
    struct piece *piece = SLIST_FIRST(&landing->pieces);
    while (piece && (offset < piece->offset || offset + length > piece->offset + piece->buffer.size))
        piece = SLIST_NEXT(piece, entry);
    if (!piece || length > piece->buffer.size - piece->filled)
        return false;
    piece->filled += (uint32_t)length;
    if (piece->filled < piece->buffer.size)
        return true;
    if (!piece->in_place) {
        buffer_write(landing->buffer, piece->offset, piece->buffer.data, piece->buffer.size);
        counter_add(&side->counters.copied_bytes, piece->buffer.size);
    }
    SLIST_REMOVE(&landing->pieces, piece, piece, entry);
    staging_give_back(side->engine->receive_staging, &side->receive_share, piece);
    return true;
}

static void close_gaps(struct landing *landing, uint64_t offset, uint64_t length)
{
    landing->furthest = MAX(landing->furthest, offset + length);
    if (offset < landing->mark)
        landing->missing -= MIN(length, landing->missing);
    if (landing->missing > 0)
        return;
    landing->missing = landing->furthest - MIN(landing->landed, landing->furthest);
    landing->whole = landing->missing > 0 ? landing->mark : landing->furthest;
    landing->mark = landing->furthest;
}

/* Once the chunks add up to the furthest one's end, they must cover all before it. Then their inner edges
 * cancel out. */
static bool note_edges(struct landing *landing, uint64_t offset, uint64_t length)
{
    uint64_t furthest = MAX(landing->furthest, offset + length);
    landing->edges += scramble(offset + length) - scramble(offset);
    return landing->landed + length < furthest ||
           (landing->landed + length == furthest && landing->edges == scramble(furthest));
}

bool landing_record(struct landing *landing, struct side *side, uint64_t offset, uint64_t length)
{
    if (length == 0 || offset + length > landing->granted || length > landing->coming - landing->landed ||
        !note_edges(landing, offset, length) ||
        (!landing->memory && !fill_piece(landing, side, offset, length)))
        return false;
    landing->landed += length;
    close_gaps(landing, offset, length);
    loop_note_bulk(side->engine->loop, -(int64_t)length);
    return true;
}

bool landing_end(struct landing *landing, uint64_t total)
{
    if (total < landing->landed || total > landing->coming)
        return false;
    landing->coming = total;
    return true;
}
