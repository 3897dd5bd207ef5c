#include "plugin/transfer/landing.h"

#include "plugin/transfer/regions.h"

/* Not linear, so that one chunk can't stand in for another in `edges`. */
static uint64_t scramble(uint64_t offset)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t bits = (offset + odd) * odd;
    bits = (bits ^ bits >> 32) * odd;
    return bits ^ bits >> 29;
}

bool landing_open(struct landing *landing, struct landing_field *field, const dtf_buffer *buffer)
{
    *landing =
        (struct landing){.data = buffer->data,
                         .size = buffer->size,
                         .edges = scramble(0),
                         .memory = regions_find(field->side->engine->regions, buffer, DTF_ACCESS_RECEIVE)};
    return landing->memory != NULL;
}

void landing_rewind(struct landing *landing, struct landing_field *field)
{
    dtf_plugin *engine = field->side->engine;
    loop_note_bulk(engine->loop, -(int64_t)(landing->granted - landing->landed));
    uint64_t whole = MIN(landing->whole, landing->landed);
    for (struct piece *piece = landing->pieces, *next; piece; piece = next) {
        next = piece->next;
        /* What has landed in a slice is lost with it. */
        whole = MIN(whole, piece->offset);
        staging_give_back(engine->receive_staging, &field->staging, piece);
    }
    landing->pieces = NULL;
    landing->granted = landing->landed = landing->coming = whole;
    landing->whole = landing->mark = landing->furthest = whole;
    landing->missing = 0;
    landing->edges = scramble(whole);
}

void landing_close(struct landing *landing, struct landing_field *field)
{
    if (!landing->data)
        return;
    landing_rewind(landing, field);
    *landing = (struct landing){0};
}

static void grant(struct landing *landing, struct landing_field *field, uint64_t length)
{
    landing->granted += length;
    landing->coming = landing->granted;
    loop_note_bulk(field->side->engine->loop, (int64_t)length);
}

static void aim(struct wire_target *target, const void *data, const struct link_memory *memory)
{
    target->key_count = memory->rail_count;
    target->near = memory->near;
    target->address = (uintptr_t)data;
    memcpy(target->keys, memory->remote_keys, sizeof target->keys);
}

struct wire_target landing_target(const struct landing *landing)
{
    struct wire_target target;
    aim(&target, landing->data + landing->granted, landing->memory);
    return target;
}

void landing_grant_all(struct landing *landing, struct landing_field *field)
{
    grant(landing, field, landing->size);
}

bool landing_grant_next(struct landing *landing, struct landing_field *field, struct wire_record *record)
{
    record->offset = landing->granted;
    record->length = landing->size - landing->granted;
    if (landing->memory) {
        record->target = landing_target(landing);
    } else {
        struct piece *piece = staging_take(field->side->engine->receive_staging, &field->staging,
                                           landing->data + record->offset, record->length);
        if (!piece)
            return false;
        piece->offset = record->offset;
        piece->filled = 0;
        piece->next = landing->pieces;
        landing->pieces = piece;
        record->length = piece->length;
        aim(&record->target, piece->data, &piece->memory);
    }
    grant(landing, field, record->length);
    return true;
}

void *landing_find(const struct landing *landing, uint64_t offset, uint64_t length)
{
    bool granted = landing->memory && length <= landing->granted && offset <= landing->granted - length;
    return granted ? landing->data + offset : NULL;
}

static bool fill_piece(struct landing *landing, struct landing_field *field, uint64_t offset, uint64_t length)
{
    struct piece **link = &landing->pieces;
    while (*link && (offset < (*link)->offset || offset + length > (*link)->offset + (*link)->length))
        link = &(*link)->next;
    struct piece *piece = *link;
    if (!piece || length > piece->length - piece->filled)
        return false;
    piece->filled += (uint32_t)length;
    if (piece->filled < piece->length)
        return true;
    if (!piece->in_place) {
        memcpy(landing->data + piece->offset, piece->data, piece->length);
        counter_add(&field->side->tally.copied_bytes, piece->length);
    }
    *link = piece->next;
    staging_give_back(field->side->engine->receive_staging, &field->staging, piece);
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

bool landing_record(struct landing *landing, struct landing_field *field, uint64_t offset, uint64_t length)
{
    if (length == 0 || offset + length > landing->granted || length > landing->coming - landing->landed ||
        !note_edges(landing, offset, length) ||
        (!landing->memory && !fill_piece(landing, field, offset, length)))
        return false;
    landing->landed += length;
    close_gaps(landing, offset, length);
    loop_note_bulk(field->side->engine->loop, -(int64_t)length);
    return true;
}

bool landing_end(struct landing *landing, uint64_t total)
{
    if (total < landing->landed || total > landing->coming)
        return false;
    landing->coming = total;
    return true;
}
