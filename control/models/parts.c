/* Fetching tensors into the caller's memory. Those that the publisher has in memory go straight there, unless
 * they are to be verified. Those in files may change unnoticed, so they come in whole blocks, whose hashes
 * are checked. Where parts share memory, one is written, and the others are then compared with it. */
#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/names.h"
#include "control/models/state.h"
#include "host/model/wire.h"

#include <inttypes.h>
#include <stdlib.h>

/* A part, by the numbers of its stored bytes. */
struct span {
    uint64_t start, end;
    char *data;
    const char *name;
    const char *written_by; /* For one that is compared: the part that has filled its memory. */
};

struct spans {
    dtf_model_reader *reader;
    struct span *all; /* By their start, while they come in blocks. */
    size_t count;
    size_t first_open; /* Those before it are complete. */
};

static dtf_code locate(const struct manifest *manifest, const dtf_model_part *part, struct span *span,
                       dtf_error *error)
{
    if (!part->name || (!part->data && part->size > 0))
        return error_set(error, DTF_INVALID_ARGUMENT, "a part's name or data is NULL");
    const struct manifest_item *item = manifest_find(manifest, bytes_of(part->name));
    if (!item)
        return error_set(error, DTF_NOT_FOUND, "it has no tensor \"%.200s\"", part->name);
    if (!part->is_range && (part->size != item->size || part->offset > 0))
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "\"%.200s\" has %" PRIu64 " bytes, but its part has %zu at offset %" PRIu64
                         "; set `is_range` if that is meant",
                         part->name, item->size, part->size, part->offset);
    if (part->offset > item->size || part->size > item->size - part->offset)
        return error_set(error, DTF_OUT_OF_RANGE,
                         "%zu bytes at offset %" PRIu64 " lie outside \"%.200s\", which has %" PRIu64,
                         part->size, part->offset, part->name, item->size);
    if (item->kind == MANIFEST_TENSOR && item->tie != 0)
        item = &manifest->items[item->tie - 1];
    uint64_t start = item->start + part->offset;
    *span = (struct span){.start = start, .end = start + part->size, .data = part->data, .name = part->name};
    return DTF_OK;
}

static int compare_addresses(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const struct span *)left)->data,
              b = (uintptr_t)((const struct span *)right)->data;
    return (a > b) - (a < b);
}

/* Cuts from each span the memory that another covers. Unless both put the same stored bytes there, that piece
 * goes into `compared`. */
static void split_overlaps(struct spans *written, struct spans *compared)
{
    qsort(written->all, written->count, sizeof *written->all, compare_addresses);
    struct span furthest = {0};
    for (struct span *span = written->all; span < written->all + written->count; span++) {
        struct span whole = *span;
        uint64_t size = whole.end - whole.start, distance = (uintptr_t)whole.data - (uintptr_t)furthest.data;
        uint64_t covered = furthest.end - furthest.start;
        uint64_t shared = distance < covered ? MIN(size, covered - distance) : 0;
        if (shared > 0 && whole.start != furthest.start + distance)
            compared->all[compared->count++] =
                (struct span){whole.start, whole.start + shared, whole.data, whole.name, furthest.name};
        if (shared < size)
            furthest = whole;
        if (shared > 0) {
            span->start += shared;
            span->data += shared;
        }
    }
}

/* Takes what the span has of a piece. */
static dtf_code deliver(const struct span *span, const struct fetch *fetch, const char *data,
                        dtf_error *error)
{
    uint64_t from = MAX(span->start, fetch->offset), to = MIN(span->end, fetch->offset + fetch->size);
    if (from >= to)
        return DTF_OK;
    char *ours = span->data + (from - span->start);
    const char *theirs = data + (from - fetch->offset);
    if (!span->written_by)
        memcpy(ours, theirs, (size_t)(to - from));
    else if (memcmp(ours, theirs, (size_t)(to - from)) != 0)
        return error_set(
            error, DTF_FAILED_PRECONDITION,
            "\"%.200s\" and \"%.200s\" share memory here, but differ in the version; give each its own",
            span->written_by, span->name);
    return DTF_OK;
}

static dtf_code scatter(const struct fetch *fetch, const void *data, dtf_error *error)
{
    struct spans *spans = fetch->context;
    uint64_t start = fetch->offset, end = start + fetch->size;
    reader_note(spans->reader, fetch->item, fetch->index, fetch->digest);
    while (spans->first_open < spans->count && spans->all[spans->first_open].end <= start)
        spans->first_open++;
    dtf_code code = DTF_OK;
    for (size_t i = spans->first_open; code == DTF_OK && i < spans->count && spans->all[i].start < end; i++)
        code = deliver(&spans->all[i], fetch, data, error);
    return code;
}

static int compare_starts(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static dtf_code fetch_in_blocks(struct spans *spans, dtf_error *error)
{
    qsort(spans->all, spans->count, sizeof *spans->all, compare_starts);
    uint64_t asked_to = 0;
    for (const struct span *span = spans->all; span < spans->all + spans->count; span++) {
        for (uint64_t at = MAX(span->start, asked_to); at < span->end; at = asked_to) {
            const struct manifest_item *file = manifest_at_byte(&spans->reader->manifest, at);
            uint64_t index = (at - file->start) / MANIFEST_BLOCK_SIZE;
            if (reader_add_block(spans->reader, file, index, scatter, spans, error) != DTF_OK)
                return error->code;
            asked_to = file->start + index * MANIFEST_BLOCK_SIZE + manifest_block_size(file, index);
        }
    }
    return reader_confirm(spans->reader, error);
}

static dtf_code on_piece(const struct fetch *fetch, const void *data, dtf_error *error)
{
    return deliver(fetch->context, fetch, data, error);
}

static dtf_code add_span(struct fetcher *fetcher, struct span *span, dtf_error *error)
{
    if (!span->written_by)
        return fetcher_add_range(fetcher, MODEL_BYTES, span->start, span->data, span->end - span->start,
                                 error);
    dtf_code code = DTF_OK;
    for (uint64_t at = span->start; code == DTF_OK && at < span->end; at += MANIFEST_BLOCK_SIZE) {
        struct fetch fetch = {.name = MODEL_BYTES,
                              .offset = at,
                              .size = MIN(span->end - at, MANIFEST_BLOCK_SIZE),
                              .arrived = on_piece,
                              .context = span};
        code = fetcher_add(fetcher, &fetch, error);
    }
    return code;
}

static dtf_code fetch_spans(struct spans *spans, dtf_error *error)
{
    const dtf_model_reader *reader = spans->reader;
    if (reader->manifest.files > 0 || reader->verify)
        return fetch_in_blocks(spans, error);
    for (struct span *span = spans->all; span < spans->all + spans->count; span++)
        if (add_span(reader->fetcher, span, error) != DTF_OK)
            return error->code;
    return fetcher_finish(reader->fetcher, error);
}

dtf_code dtf_model_fetch(dtf_model_reader *reader, const dtf_model_part *parts, size_t count,
                         dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("fetch from a model", error);
    if (!reader || (!parts && count > 0))
        return error_set(error, DTF_INVALID_ARGUMENT, "fetch from a model: the reader or the parts are NULL");
    struct span *room = calloc(count ? count : 1, 2 * sizeof *room);
    if (!room)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "fetch from a model: out of memory");
    struct spans written = {.reader = reader, .all = room, .count = count};
    struct spans compared = {.reader = reader, .all = room + count};
    dtf_error cause;
    dtf_code code = DTF_OK;
    for (size_t i = 0; code == DTF_OK && i < count; i++)
        code = locate(&reader->manifest, &parts[i], &written.all[i], &cause);
    if (code == DTF_OK) {
        split_overlaps(&written, &compared);
        code = fetch_spans(&written, &cause);
    }
    if (code == DTF_OK && compared.count > 0)
        code = fetch_spans(&compared, &cause);
    free(room);
    if (code != DTF_OK)
        error_format(error, code, "fetch from version %" PRIu64 " of %s: %s", reader->ticket.number,
                     reader->from, cause.message);
    return code;
}
