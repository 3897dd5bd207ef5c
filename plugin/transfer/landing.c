#include "plugin/transfer/landing.h"

#include "plugin/transfer/regions.h"

bool landing_open(struct landing *landing, struct landing_field *field, const dtf_buffer *buffer)
{
    struct link_memory memory = {0};
    bool direct = regions_find(field->side->engine->regions, buffer, DTF_ACCESS_RECEIVE, &memory);
    *landing = (struct landing){
        .data = buffer->data, .size = buffer->size, .direct = direct, .key = memory.remote_key};
    return direct;
}

void landing_close(struct landing *landing, struct landing_field *field)
{
    if (!landing->data)
        return;
    dtf_plugin *engine = field->side->engine;
    loop_note_bulk(engine->loop, -(int64_t)(landing->granted - landing->landed));
    for (struct piece *piece = landing->pieces, *next; piece; piece = next) {
        next = piece->next;
        staging_give_back(engine->receive_staging, &field->staging, piece);
    }
    *landing = (struct landing){0};
}

static void grant(struct landing *landing, struct landing_field *field, uint64_t length)
{
    landing->granted += length;
    landing->coming = landing->granted;
    loop_note_bulk(field->side->engine->loop, (int64_t)length);
}

struct wire_target landing_target(const struct landing *landing)
{
    return (struct wire_target){(uintptr_t)landing->data, landing->key};
}

void landing_grant_all(struct landing *landing, struct landing_field *field)
{
    grant(landing, field, landing->size);
}

bool landing_grant_next(struct landing *landing, struct landing_field *field, struct wire_record *record)
{
    record->offset = landing->granted;
    record->length = landing->size - landing->granted;
    record->target = landing_target(landing);
    if (!landing->direct) {
        struct piece *piece = staging_take(field->side->engine->receive_staging, &field->staging,
                                           landing->data + record->offset, record->length);
        if (!piece)
            return false;
        piece->offset = record->offset;
        piece->filled = 0;
        piece->next = landing->pieces;
        landing->pieces = piece;
        record->length = piece->length;
        record->target = (struct wire_target){(uintptr_t)piece->data, piece->memory.remote_key};
    }
    grant(landing, field, record->length);
    return true;
}

void *landing_find(const struct landing *landing, uint64_t offset, uint64_t length)
{
    bool granted = landing->direct && length <= landing->granted && offset <= landing->granted - length;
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

bool landing_record(struct landing *landing, struct landing_field *field, uint64_t offset, uint64_t length)
{
    if (length == 0 || offset + length > landing->granted || length > landing->coming - landing->landed ||
        (!landing->direct && !fill_piece(landing, field, offset, length)))
        return false;
    landing->landed += length;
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
