/* Fetching blocks, and checking them against the publisher's hashes. */
#include "base/bytes.h"
#include "base/error.h"
#include "control/models/state.h"
#include "host/model/wire.h"

#include <inttypes.h>

#define HASHING_REPORT_MS 1000 /* The longest that the publisher keeps a MODEL_HASHING waiting. */

dtf_code reader_add_block(dtf_model_reader *reader, const struct manifest_item *item, uint64_t index,
                          dtf_code (*arrived)(const struct fetch *, const void *, dtf_error *), void *context,
                          dtf_error *error)
{
    /* So that the publisher hashes while the blocks travel. */
    if (!reader->hashing_asked &&
        fetcher_add(reader->fetcher, &(struct fetch){.name = MODEL_HASHING, .size = MODEL_HASHING_SIZE},
                    error) != DTF_OK)
        return error->code;
    reader->hashing_asked = true;
    struct fetch fetch = {.name = MODEL_BYTES,
                          .offset = item->start + index * MANIFEST_BLOCK_SIZE,
                          .size = manifest_block_size(item, index),
                          .arrived = arrived,
                          .context = context,
                          .item = item,
                          .index = index,
                          .wants_digest = true};
    return fetcher_add(reader->fetcher, &fetch, error);
}

void reader_note(dtf_model_reader *reader, const struct manifest_item *item, uint64_t index,
                 struct digest digest)
{
    reader->noted[item->first_block + index] = digest;
    reader->is_noted[item->first_block + index] = true;
}

bool reader_has_noted(const dtf_model_reader *reader, const struct manifest_item *item, uint64_t index,
                      struct digest digest)
{
    return digest_equal(&reader->noted[item->first_block + index], &digest);
}

static dtf_code fetch_now(dtf_model_reader *reader, const struct fetch *fetch, dtf_error *error)
{
    dtf_code code = fetcher_add(reader->fetcher, fetch, error);
    return code == DTF_OK ? fetcher_finish(reader->fetcher, error) : code;
}

static dtf_code await_hashing(dtf_model_reader *reader, dtf_error *error)
{
    uint8_t report[MODEL_HASHING_SIZE];
    struct fetch fetch = {.name = MODEL_HASHING, .argument = 1, .size = sizeof report, .into = report};
    for (uint64_t last = UINT64_MAX, stalled_ms = 0;
         reader->stall_ms == 0 || stalled_ms < reader->stall_ms;) {
        if (fetch_now(reader, &fetch, error) != DTF_OK)
            return error->code;
        const uint8_t *at = report;
        uint64_t blocks_read = load_u64(&at);
        if (load_u64(&at))
            return DTF_OK;
        stalled_ms = blocks_read == last ? stalled_ms + HASHING_REPORT_MS : 0;
        last = blocks_read;
    }
    return error_set(
        error, DTF_DEADLINE_EXCEEDED,
        "timed out after %g s in which the server hashed nothing; check its disk, or raise the timeout",
        (double)reader->stall_ms / 1e3);
}

static dtf_code fetch_hashes(dtf_model_reader *reader, dtf_error *error)
{
    dtf_code code = await_hashing(reader, error);
    if (code == DTF_OK)
        code = fetcher_add_range(reader->fetcher, MODEL_HASHES, 0, reader->hashes,
                                 reader->manifest.blocks * sizeof *reader->hashes, error);
    return code == DTF_OK ? fetcher_finish(reader->fetcher, error) : code;
}

/* The publisher reads the block again. If it has changed there, the publisher says so, and drops the version.
 */
static dtf_code explain_mismatch(dtf_model_reader *reader, uint64_t block, dtf_error *error)
{
    struct digest digest;
    struct fetch fetch = {
        .name = MODEL_REHASH, .offset = block * sizeof digest, .size = sizeof digest, .into = &digest};
    if (fetch_now(reader, &fetch, error) != DTF_OK)
        return error->code;
    const struct manifest_item *item = manifest_at_block(&reader->manifest, block);
    return error_set(error, DTF_DATA_LOSS,
                     "%.200s arrived with other bytes than the server has, in the 2 MiB at offset %" PRIu64
                     ": it was changed meanwhile, or damaged on its way; try again",
                     item->name, (block - item->first_block) * MANIFEST_BLOCK_SIZE);
}

dtf_code reader_confirm(dtf_model_reader *reader, dtf_error *error)
{
    dtf_code code = fetcher_finish(reader->fetcher, error);
    if (code == DTF_OK && !reader->has_hashes)
        code = fetch_hashes(reader, error);
    reader->has_hashes = code == DTF_OK;
    for (uint64_t block = 0; code == DTF_OK && block < reader->manifest.blocks; block++) {
        if (reader->is_noted[block] && !digest_equal(&reader->noted[block], &reader->hashes[block]))
            code = explain_mismatch(reader, block, error);
        reader->is_noted[block] = false;
    }
    return code == DTF_OK ? DTF_OK : fetcher_fail(reader->fetcher, error);
}
