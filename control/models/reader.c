/* Opening a version, and listing it. */
#include "base/clock.h"
#include "base/fork.h"
#include "base/sized.h"
#include "control/models/state.h"
#include "control/transfer/tensor.h"
#include "host/model/wire.h"

#include <stdlib.h>
#include <unistd.h>

#define RETRY_PAUSE_MS 100

static dtf_code decode_tensor(const struct manifest_item *item, int64_t dims[DTF_MAX_RANK],
                              dtf_tensor *tensor, dtf_error *error)
{
    struct tensor_metadata fields = {0};
    dtf_code code = tensor_metadata_decode(item->metadata, &fields, dims, error);
    *tensor = (dtf_tensor){.struct_size = sizeof *tensor,
                           .dtype = (dtf_dtype)fields.dtype,
                           .rank = fields.rank,
                           .shape = dims,
                           .size = (size_t)item->size};
    return code;
}

static dtf_code check_tensors(dtf_model_reader *reader, dtf_error *error)
{
    for (size_t i = 0; i < reader->manifest.count; i++) {
        const struct manifest_item *item = &reader->manifest.items[i];
        dtf_tensor tensor;
        uint64_t size;
        if (manifest_is_tensor(item) &&
            (decode_tensor(item, reader->dims, &tensor, NULL) != DTF_OK ||
             tensor_implied_size(&tensor, &size, NULL) != DTF_OK ||
             (tensor.dtype == DTF_STRING ? item->size < size : item->size != size)))
            return error_set(error, DTF_DATA_LOSS,
                             "bad manifest: the size of \"%.200s\" doesn't fit its shape", item->name);
    }
    return DTF_OK;
}

static dtf_code fetch_manifest(dtf_model_reader *reader, dtf_error *error)
{
    struct manifest *manifest = &reader->manifest;
    if (reader->ticket.manifest_size > MANIFEST_MAX_SIZE)
        return error_set(error, DTF_DATA_LOSS, "bad manifest: it is larger than 1 GiB");
    manifest->size = (size_t)reader->ticket.manifest_size;
    if (!(manifest->bytes = malloc(manifest->size + 1)))
        return error_no_memory(error);
    dtf_code code =
        fetcher_add_range(reader->fetcher, MODEL_MANIFEST, 0, manifest->bytes, manifest->size, error);
    if (code != DTF_OK || (code = fetcher_finish(reader->fetcher, error)) != DTF_OK ||
        (code = manifest_index(manifest, error)) != DTF_OK)
        return code;
    reader->noted = calloc(manifest->blocks + 1, sizeof *reader->noted);
    reader->is_noted = calloc(manifest->blocks + 1, sizeof *reader->is_noted);
    reader->hashes = calloc(manifest->blocks + 1, sizeof *reader->hashes);
    if (!reader->noted || !reader->is_noted || !reader->hashes)
        return error_no_memory(error);
    return check_tensors(reader, error);
}

dtf_code reader_open(dtf_node *node, const dtf_model_open_args *args, bool by_recv_tensor,
                     dtf_model_reader **opened, dtf_error *error)
{
    size_t from_size = strlen(args->from) + 1;
    dtf_model_reader *reader = calloc(1, sizeof *reader + from_size);
    if (!reader)
        return error_no_memory(error);
    memcpy(reader->from, args->from, from_size);
    reader->stall_ms = args->stall_ms;
    reader->verify = args->verify;
    dtf_code code = fetcher_open(node, args, by_recv_tensor, &reader->fetcher, &reader->ticket, error);
    if (code == DTF_OK)
        code = fetch_manifest(reader, error);
    if (code == DTF_OK)
        *opened = reader;
    else
        dtf_model_close(reader);
    return code;
}

dtf_code reader_read_args(const char *action, const dtf_model_open_args *theirs, dtf_model_open_args *args,
                          dtf_error *error)
{
    sized_read(args, sizeof *args, theirs);
    if (args->stall_ms == 0)
        args->stall_ms = args->timeout_ms;
    if (!fork_is_child && args->from)
        return DTF_OK;
    if (fork_is_child) {
        fork_refuse(action, error);
        return DTF_FAILED_PRECONDITION;
    }
    if (sized_is_unset(theirs))
        return refuse_unsized(action, "args that name the source", error);
    return error_set(error, DTF_INVALID_ARGUMENT,
                     "%s: the args that name the source, or their `from`, are NULL", action);
}

/* Each attempt waits for the node to come up, so only a node that is lost again and again uses up the pauses.
 */
static dtf_code open_across_restarts(dtf_node *node, dtf_model_open_args args, dtf_model_reader **reader,
                                     dtf_error *error)
{
    uint64_t deadline = deadline_after(args.timeout_ms);
    for (uint64_t paused_ms = 0;; paused_ms += RETRY_PAUSE_MS) {
        dtf_code code = reader_open(node, &args, false, reader, error);
        if ((code != DTF_UNAVAILABLE && code != DTF_ABORTED) || paused_ms >= args.reconnect_ms)
            return code;
        usleep(RETRY_PAUSE_MS * 1000);
        if (fetcher_check_wanted(&args, error) != DTF_OK)
            return DTF_CANCELLED;
        uint64_t now = clock_now();
        if (deadline != 0 && now >= deadline)
            return error_set(error, DTF_DEADLINE_EXCEEDED, "timed out: %s", error->message);
        if (deadline != 0)
            args.timeout_ms = (deadline - now) / NS_PER_MS + 1;
    }
}

dtf_code dtf_model_open(dtf_node *node, const dtf_model_open_args *theirs, dtf_model_reader **reader,
                        dtf_error *error)
{
    dtf_model_open_args args;
    dtf_code code = reader_read_args("open a model", theirs, &args, error);
    if (code != DTF_OK)
        return code;
    if (!node || !reader)
        return error_set(error, DTF_INVALID_ARGUMENT, "open a model: the node or the result is NULL");
    dtf_error cause;
    code = open_across_restarts(node, args, reader, &cause);
    if (code == DTF_OK && (code = manifest_sort_names(&(*reader)->manifest, &cause)) != DTF_OK)
        dtf_model_close(*reader);
    if (code != DTF_OK)
        error_format(error, code, "open the model \"%.200s\" of %s: %s", args.model ? args.model : "",
                     args.from, cause.message);
    return code;
}

const struct manifest *reader_manifest(const dtf_model_reader *reader)
{
    return &reader->manifest;
}

struct fetcher *reader_fetcher(const dtf_model_reader *reader)
{
    return reader->fetcher;
}

void reader_let_go(dtf_model_reader *reader)
{
    fetcher_close(reader->fetcher);
    reader->fetcher = NULL;
}

uint64_t dtf_model_version(const dtf_model_reader *reader)
{
    return reader->ticket.number;
}

uint64_t dtf_model_run(const dtf_model_reader *reader)
{
    return reader->ticket.run;
}

size_t dtf_model_count(const dtf_model_reader *reader)
{
    return reader->manifest.name_count;
}

dtf_code dtf_model_describe(dtf_model_reader *reader, size_t index, const char **name, dtf_tensor *tensor,
                            dtf_error *error)
{
    if (!reader || !name || !tensor)
        return error_set(error, DTF_INVALID_ARGUMENT, "describe a tensor: the reader or a result is NULL");
    if (sized_is_unset(tensor))
        return refuse_unsized("describe a tensor", "tensor", error);
    if (index >= dtf_model_count(reader))
        return error_set(error, DTF_OUT_OF_RANGE, "describe tensor %zu: the version has %zu", index,
                         dtf_model_count(reader));
    const struct manifest_item *item = &reader->manifest.items[reader->manifest.by_name[index]];
    dtf_tensor ours;
    decode_tensor(item, reader->dims, &ours, NULL);
    sized_write(tensor, &ours, sizeof ours);
    *name = item->name;
    return DTF_OK;
}

void dtf_model_close(dtf_model_reader *reader)
{
    if (fork_is_child || !reader)
        return;
    fetcher_close(reader->fetcher);
    manifest_free(&reader->manifest);
    free(reader->noted);
    free(reader->is_noted);
    free(reader->hashes);
    free(reader);
}
