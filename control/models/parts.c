/* Fetching tensors into the caller's memory. Those that the publisher has in memory go straight there. Those
 * in files may change unnoticed, so they come in whole blocks, whose hashes are checked. */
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
};

struct spans {
    dtf_model_reader *reader;
    struct span *all; /* By their start, for tensors in files. */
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
    *span = (struct span){item->start + part->offset, item->start + part->offset + part->size, part->data};
    return DTF_OK;
}

static dtf_code scatter(const struct fetch *fetch, const void *data, dtf_error *error)
{
    (void)error;
    struct spans *spans = fetch->context;
    uint64_t start = fetch->offset, end = start + fetch->size;
    reader_note(spans->reader, fetch->item, fetch->index, fetch->digest);
    while (spans->first_open < spans->count && spans->all[spans->first_open].end <= start)
        spans->first_open++;
    for (size_t i = spans->first_open; i < spans->count && spans->all[i].start < end; i++) {
        const struct span *span = &spans->all[i];
        uint64_t from = MAX(span->start, start), to = MIN(span->end, end);
        if (from < to)
            memcpy(span->data + (from - span->start), (const char *)data + (from - start),
                   (size_t)(to - from));
    }
    return DTF_OK;
}

static int compare_starts(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static dtf_code fetch_from_files(struct spans *spans, dtf_error *error)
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

static dtf_code fetch_from_memory(const struct spans *spans, dtf_error *error)
{
    struct fetcher *fetcher = spans->reader->fetcher;
    for (const struct span *span = spans->all; span < spans->all + spans->count; span++)
        if (fetcher_add_range(fetcher, MODEL_BYTES, span->start, span->data, span->end - span->start,
                              error) != DTF_OK)
            return error->code;
    return fetcher_finish(fetcher, error);
}

dtf_code dtf_model_fetch(dtf_model_reader *reader, const dtf_model_part *parts, size_t count,
                         dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("fetch from a model", error);
    if (!reader || (!parts && count > 0))
        return error_set(error, DTF_INVALID_ARGUMENT, "fetch from a model: the reader or the parts are NULL");
    struct spans spans = {
        .reader = reader, .all = calloc(count ? count : 1, sizeof *spans.all), .count = count};
    dtf_error cause;
    dtf_code code = spans.all ? DTF_OK : error_no_memory(&cause);
    for (size_t i = 0; code == DTF_OK && i < count; i++)
        code = locate(&reader->manifest, &parts[i], &spans.all[i], &cause);
    if (code == DTF_OK)
        code =
            reader->manifest.files > 0 ? fetch_from_files(&spans, &cause) : fetch_from_memory(&spans, &cause);
    free(spans.all);
    if (code != DTF_OK)
        error_format(error, code, "fetch from version %" PRIu64 " of %s: %s", reader->ticket.number,
                     reader->from, cause.message);
    return code;
}
