/* A pull: the plan, the files that the destination lacks, a comparison of those that it may have, the check
 * of all hashes, and the commit. */
#include "base/clock.h"
#include "base/macros.h"
#include "base/read_at.h"
#include "base/sized.h"
#include "control/checkpoint/attributes.h"
#include "control/checkpoint/commit.h"
#include "control/config/config.h"
#include "control/models/reader.h"
#include "control/part.h"
#include "host/model/wire.h"

#include <fcntl.h>
#include <stdlib.h>

#define MAX_ATTEMPTS 16

/* Why a pull that has failed may succeed if it starts again. */
enum setback {
    SETBACK_NONE,
    SETBACK_MISLED,   /* A relay may have given wrong bytes. */
    SETBACK_STALE,    /* The server found its version to be outdated. */
    SETBACK_OVERTAKEN /* The destination has changed, most likely by another pull's success. */
};

struct pull {
    const dtf_checkpoint_pull_args *args; /* It and its `source` have all of our fields. */
    struct left_out rules;
    struct destination destination;
    dtf_model_reader *reader;
    struct layout layout;
    struct staging staging;
    dtf_checkpoint_info info;
    uint64_t unwritten; /* Of the file that is being staged. */

    /* The destination's file that is being compared or copied. */
    const struct target *old_target;
    dtf_buffer old;
    uint64_t matched; /* Its bytes that have been found right so far. */
};

static void advance(struct pull *pull, uint64_t bytes)
{
    pull->info.done_bytes += bytes;
    if (pull->args->on_progress)
        pull->args->on_progress(pull->args->context, &pull->info);
}

static struct target *target_of(const struct pull *pull, const struct manifest_item *item)
{
    const struct layout *layout = &pull->layout;
    return layout->targets[0].is_folder ? layout_find(layout, item->name) : layout->targets;
}

static dtf_code store(struct pull *pull, uint64_t offset, const void *data, uint64_t size, dtf_error *error)
{
    dtf_code code = staging_write(&pull->staging, offset, data, (size_t)size, error);
    pull->unwritten -= size;
    advance(pull, size);
    return code == DTF_OK && pull->unwritten == 0 ? staging_end(&pull->staging, error) : code;
}

static dtf_code begin_file(struct pull *pull, const struct target *target, dtf_error *error)
{
    pull->unwritten = target->size;
    dtf_code code = staging_begin(&pull->staging, target, error);
    return code == DTF_OK ? store(pull, 0, pull->layout.header, pull->layout.header_size, error) : code;
}

static dtf_code on_bytes(void *context, const struct manifest_item *item, uint64_t offset, const void *data,
                         size_t size, dtf_error *error)
{
    struct pull *pull = context;
    if (!pull->staging.target && begin_file(pull, target_of(pull, item), error) != DTF_OK)
        return error->code;
    pull->info.transferred_bytes += size;
    pull->info.relayed_bytes = reader_relayed_bytes(pull->reader);
    return store(pull, layout_offset(&pull->layout, pull->staging.target, item) + offset, data, size, error);
}

static bool read_back(void *context, uint64_t start, void *room, size_t size)
{
    const struct pull *pull = context;
    const struct manifest_item *item = manifest_at_byte(reader_manifest(pull->reader), start);
    const struct target *target = target_of(pull, item);
    return target && size <= item->start + item->size - start &&
           staging_read(&pull->staging, target,
                        layout_offset(&pull->layout, target, item) + start - item->start, room, size);
}

static bool is_to_transfer(const struct target *target)
{
    return target_is_file(target) && target->action == TARGET_TRANSFER && !target->is_staged;
}

static void want_file(struct pull *pull, const struct target *target)
{
    for (const struct manifest_item *item = target->items; item < target->items + target->item_count; item++)
        for (uint64_t index = 0; index < manifest_blocks_in(item->size); index++)
            reader_want(pull->reader, item, index);
}

static dtf_code transfer_files(struct pull *pull, dtf_error *error)
{
    struct target *first = pull->layout.targets, *end = first + pull->layout.count;
    uint64_t size = 0;
    for (const struct target *target = first; target < end; target++)
        size += is_to_transfer(target) ? target->size : 0;
    dtf_code code = staging_check_room(&pull->staging, size, error);
    for (struct target *target = first; code == DTF_OK && target < end; target++)
        if (is_to_transfer(target))
            want_file(pull, target);
    if (code == DTF_OK)
        code = reader_fetch_wanted(pull->reader, &(struct block_sink){on_bytes, read_back, pull}, error);
    for (struct target *target = first; code == DTF_OK && target < end; target++) {
        if (is_to_transfer(target) && target->size == pull->layout.header_size)
            code = begin_file(pull, target, error);
        target->is_staged |= is_to_transfer(target);
    }
    return code;
}

static void close_old(struct pull *pull)
{
    if (pull->old_target)
        close(pull->old.fd);
    pull->old_target = NULL;
}

/* False if what is there can't be read, or is no longer a file of that size. */
static bool open_old(struct pull *pull, const struct target *target)
{
    if (pull->old_target == target)
        return true;
    close_old(pull);
    const struct holdings *planned = &pull->destination.planned;
    int fd = openat(planned->folder, holdings_find(planned, &pull->layout, target)->path,
                    O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return false;
    pull->old_target = target;
    pull->old = (dtf_buffer){.kind = DTF_MEMORY_FILE, .fd = fd, .size = target->size};
    pull->matched = 0;
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && (uint64_t)status.st_size == target->size;
}

static bool old_has(const struct pull *pull, uint64_t offset, uint64_t size, const struct digest *wanted)
{
    dtf_buffer part = buffer_part(&pull->old, offset, size);
    struct digest found;
    return digest_of_buffer(&part, &found, NULL) == DTF_OK && digest_equal(&found, wanted);
}

static dtf_code on_hashes(const struct fetch *fetch, const void *data, dtf_error *error)
{
    (void)error;
    struct pull *pull = fetch->context;
    const struct manifest_item *item = fetch->item;
    struct target *target = target_of(pull, item);
    const struct digest *digests = data;
    for (uint64_t i = 0; target->action != TARGET_TRANSFER && i < fetch->size / sizeof *digests; i++) {
        uint64_t index = fetch->index + i, size = manifest_block_size(item, index);
        uint64_t offset = layout_offset(&pull->layout, target, item) + index * MANIFEST_BLOCK_SIZE;
        if (open_old(pull, target) && old_has(pull, offset, size, &digests[i])) {
            reader_note(pull->reader, item, index, digests[i]);
            pull->matched += size;
            advance(pull, size);
        } else {
            target->action = TARGET_TRANSFER;
            pull->info.done_bytes -= pull->old_target == target ? pull->matched : 0;
        }
    }
    return DTF_OK;
}

/* The server reads the blocks anew for this, since its files may have changed with no trace in their times.
 */
static dtf_code compare_file(struct pull *pull, const struct target *target, dtf_error *error)
{
    for (const struct manifest_item *item = target->items; item < target->items + target->item_count;
         item++) {
        uint64_t blocks = manifest_blocks_in(item->size);
        for (uint64_t index = 0; index < blocks && target->action != TARGET_TRANSFER;
             index += MODEL_MAX_REHASH_BLOCKS) {
            uint64_t count = MIN(blocks - index, MODEL_MAX_REHASH_BLOCKS);
            struct fetch fetch = {.name = MODEL_REHASH,
                                  .offset = (item->first_block + index) * sizeof(struct digest),
                                  .size = count * sizeof(struct digest),
                                  .cost = MIN(item->size, count * MANIFEST_BLOCK_SIZE),
                                  .arrived = on_hashes,
                                  .context = pull,
                                  .item = item,
                                  .index = index};
            if (fetcher_add(reader_fetcher(pull->reader), &fetch, error) != DTF_OK)
                return error->code;
        }
    }
    return DTF_OK;
}

static dtf_code compare_files(struct pull *pull, dtf_error *error)
{
    for (size_t i = 0; i < pull->layout.count; i++)
        if (target_is_file(&pull->layout.targets[i]) &&
            compare_file(pull, &pull->layout.targets[i], error) != DTF_OK)
            return error->code;
    return fetcher_finish(reader_fetcher(pull->reader), error);
}

/* What to do if the destination's file turns out to have the right bytes. */
static enum target_action hope_for(struct pull *pull, const struct target *target)
{
    const struct destination *destination = &pull->destination;
    const struct tree_entry *entry = holdings_find(&destination->planned, &pull->layout, target);
    struct stat status;
    if (!entry || fstatat(destination->planned.folder, entry->path, &status, 0) != 0 ||
        !S_ISREG(status.st_mode) || (uint64_t)status.st_size != target->size)
        return TARGET_TRANSFER;
    if (pull->layout.header) {
        struct digest header = digest_of(pull->layout.header, pull->layout.header_size);
        if (!open_old(pull, target) || !old_has(pull, 0, pull->layout.header_size, &header))
            return TARGET_TRANSFER;
        pull->info.done_bytes += pull->matched = pull->layout.header_size;
    }
    bool may_adjust = status.st_nlink == 1 && (status.st_uid == geteuid() || geteuid() == 0);
    return S_ISREG(entry->status.st_mode) &&
                   (may_adjust || attributes_match(target, &status, destination->umask))
               ? TARGET_KEEP
               : TARGET_COPY;
}

static void size_up(struct pull *pull)
{
    const struct manifest *manifest = reader_manifest(pull->reader);
    pull->info =
        (dtf_checkpoint_info){.struct_size = sizeof pull->info, .version = dtf_model_version(pull->reader)};
    for (struct target *target = pull->layout.targets; target < pull->layout.targets + pull->layout.count;
         target++) {
        if (!target_is_file(target))
            continue;
        target->action = hope_for(pull, target);
        pull->info.files++;
        pull->info.file_bytes += target->size;
        /* A file's tensors follow it. */
        for (const struct manifest_item *item = target->items + (pull->layout.header ? 0 : 1);
             item < manifest->items + manifest->count && manifest_is_tensor(item); item++) {
            pull->info.tensors++;
            pull->info.tensor_bytes += item->size;
        }
    }
    advance(pull, 0);
}

static dtf_code receive(struct pull *pull, dtf_error *error)
{
    uint64_t started = clock_now();
    size_up(pull);
    /* The new files come first, so that the first byte waits for no hashing. */
    dtf_code code = transfer_files(pull, error);
    if (code == DTF_OK && (code = compare_files(pull, error)) == DTF_OK)
        code = transfer_files(pull, error);
    close_old(pull);
    if (code == DTF_OK && pull->info.transferred_bytes > 0)
        code = reader_confirm(pull->reader, error);
    pull->info.seconds = clock_seconds_since(started) - pull->staging.reserving_seconds;
    return code;
}

static dtf_code copy_block(struct pull *pull, const struct target *target, const struct manifest_item *item,
                           uint64_t index, void *room, dtf_error *error)
{
    uint64_t offset = layout_offset(&pull->layout, target, item) + index * MANIFEST_BLOCK_SIZE;
    size_t size = (size_t)manifest_block_size(item, index);
    if (!open_old(pull, target) || read_at(pull->old.fd, offset, room, size) != size ||
        !reader_has_noted(pull->reader, item, index, digest_of(room, size)))
        return destination_fail_changed(&pull->destination, target->path, error);
    return fetcher_check_wanted(pull->args->source, error) == DTF_OK ? store(pull, offset, room, size, error)
                                                                     : error->code;
}

static dtf_code copy_file(struct pull *pull, const struct target *target, void *room, dtf_error *error)
{
    pull->info.done_bytes -= target->size;
    dtf_code code = begin_file(pull, target, error);
    for (const struct manifest_item *item = target->items; item < target->items + target->item_count; item++)
        for (uint64_t index = 0; code == DTF_OK && index < manifest_blocks_in(item->size); index++)
            code = copy_block(pull, target, item, index, room, error);
    return code;
}

static dtf_code copy_files(struct pull *pull, dtf_error *error)
{
    void *room = malloc(MANIFEST_BLOCK_SIZE);
    dtf_code code = room ? DTF_OK : error_no_memory(error);
    for (size_t i = 0; code == DTF_OK && i < pull->layout.count; i++)
        if (target_is_file(&pull->layout.targets[i]) && pull->layout.targets[i].action == TARGET_COPY)
            code = copy_file(pull, &pull->layout.targets[i], room, error);
    free(room);
    close_old(pull);
    return code;
}

static void report_left_out(const struct pull *pull)
{
    const struct layout *layout = &pull->layout;
    for (size_t i = 1; pull->args->on_path && i < layout->count; i++)
        if (layout->targets[i].left_out && !layout->targets[layout->targets[i].parent].left_out)
            pull->args->on_path(pull->args->context, DTF_PATH_LEFT_OUT, layout->targets[i].path);
}

static dtf_code run(dtf_node *node, struct pull *pull, enum setback *setback, dtf_error *error)
{
    const dtf_checkpoint_pull_args *args = pull->args;
    left_out_find_secrets(&pull->rules, config_credentials(parts_of(node)->config));
    dtf_code code;
    if ((code = destination_open(&pull->destination, args, error)) != DTF_OK ||
        (code = left_out_add_patterns(&pull->rules, args->excludes, args->exclude_count, error)) != DTF_OK ||
        (code = reader_open(node, args->source, args->by_recv_tensor, &pull->reader, error)) != DTF_OK ||
        (code = layout_make(reader_manifest(pull->reader), &pull->rules, &pull->layout, error)) != DTF_OK ||
        (code = destination_plan(&pull->destination, &pull->layout, &pull->rules, error)) != DTF_OK)
        return code;
    code = receive(pull, error);
    if (code == DTF_ABORTED && !fetcher_lost_version(reader_fetcher(pull->reader)))
        *setback = SETBACK_STALE;
    if (reader_was_misled(pull->reader))
        *setback = SETBACK_MISLED;
    /* The rest needs no server, and may take long. */
    reader_let_go(pull->reader);
    if (code != DTF_OK || (code = copy_files(pull, error)) != DTF_OK ||
        (code = staging_flush(&pull->staging, error)) != DTF_OK ||
        (code = fetcher_check_wanted(pull->args->source, error)) != DTF_OK ||
        (code = commit(&pull->staging, error)) != DTF_OK)
        return code;
    report_left_out(pull);
    return DTF_OK;
}

static dtf_code attempt(dtf_node *node, const dtf_checkpoint_pull_args *args, dtf_checkpoint_info *info,
                        enum setback *setback, dtf_error *error)
{
    struct pull *pull = calloc(1, sizeof *pull);
    if (!pull)
        return error_no_memory(error);
    pull->args = args;
    pull->staging = (struct staging){.destination = &pull->destination, .temporary = TEMPORARY_NONE};
    dtf_code code = run(node, pull, setback, error);
    if (code == DTF_FAILED_PRECONDITION && destination_was_overtaken(&pull->destination))
        *setback = SETBACK_OVERTAKEN;
    if (code == DTF_OK && info)
        sized_write(info, &pull->info, sizeof pull->info);
    staging_discard(&pull->staging);
    destination_close(&pull->destination);
    layout_free(&pull->layout);
    dtf_model_close(pull->reader);
    left_out_free(&pull->rules);
    free(pull);
    return code;
}

dtf_code dtf_checkpoint_pull(dtf_node *node, const dtf_checkpoint_pull_args *theirs,
                             dtf_checkpoint_info *info, dtf_error *error)
{
    if (sized_is_unset(theirs) || sized_is_unset(info))
        return refuse_unsized("pull", sized_is_unset(theirs) ? "args" : "info", error);
    dtf_checkpoint_pull_args args;
    sized_read(&args, sizeof args, theirs);
    if (!node || !args.path || (unsigned)args.extras > DTF_EXTRAS_KEEP)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "pull: the node, the args or their path is NULL, or `extras` is no dtf_extras");
    dtf_model_open_args source;
    dtf_code code = reader_read_args("pull", args.source, &source, error);
    if (code != DTF_OK)
        return code;
    if (source.publisher_count > 1)
        return error_set(error, DTF_INVALID_ARGUMENT, "pull: a copy in files is of one publisher");
    args.source = &source;
    dtf_error cause;
    for (int attempts = 1;; attempts++) {
        enum setback setback = SETBACK_NONE;
        code = attempt(node, &args, info, &setback, &cause);
        source.relay &= setback != SETBACK_MISLED;
        /* A source that is stale twice is still being written. */
        if (setback == SETBACK_NONE || attempts >= (setback == SETBACK_STALE ? 2 : MAX_ATTEMPTS))
            break;
    }
    if (code != DTF_OK)
        error_format(error, code, "pull from %s: %s", source.from, cause.message);
    return code;
}
