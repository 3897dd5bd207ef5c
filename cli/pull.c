/* dtf pull: the manifest, the headers, the tensors, a check that the source is still the same, the commit. */
#include "commands.h"
#include "fetcher.h"
#include "manifest.h"
#include "message.h"
#include "output.h"
#include "progress.h"
#include "setup.h"
#include "signals.h"
#include "statistics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define SECONDS_DIGITS 6

struct pull {
    const struct options *options;
    int signals;
    dtf_node *node;
    struct fetcher *fetcher;
    struct output *output;
    struct checkpoint checkpoint;
    struct progress progress;
    double seconds;
    json_t *statistics;
};

static dtf_code store_in_memory(void *context, size_t file, uint64_t offset, const void *data, size_t size,
                                dtf_error *error)
{
    (void)file;
    (void)error;
    memcpy((char *)context + offset, data, size);
    return DTF_OK;
}

static dtf_code store_in_output(void *context, size_t file, uint64_t offset, const void *data, size_t size,
                                dtf_error *error)
{
    struct pull *pull = context;
    dtf_code code = output_write(pull->output, file, offset, data, size, error);
    progress_advance(&pull->progress, size);
    return code;
}

/* The caller frees `bytes` even on failure. */
static dtf_code receive_bytes(struct pull *pull, const char *name, uint64_t size, char **bytes,
                              dtf_error *error)
{
    *bytes = malloc(size + 1);
    if (!*bytes)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    struct fetch fetch = {.name = name, .size = size, .store = store_in_memory, .context = *bytes};
    dtf_code code = fetcher_add(pull->fetcher, &fetch, error);
    return code ? code : fetcher_finish(pull->fetcher, error);
}

static dtf_code receive_manifest(struct pull *pull, uint64_t size, dtf_error *error)
{
    if (size > MANIFEST_MAX_SIZE)
        return FAIL(error, DTF_DATA_LOSS, "bad manifest: larger than %s", units_size(MANIFEST_MAX_SIZE).text);
    char *text;
    dtf_code code = receive_bytes(pull, MANIFEST_NAME, size, &text, error);
    if (code == DTF_OK)
        code = manifest_decode(text, size, &pull->checkpoint, error);
    free(text);
    return code;
}

static dtf_code receive_header(struct pull *pull, size_t index, dtf_error *error)
{
    struct checkpoint_file *file = &pull->checkpoint.files[index];
    char *header;
    dtf_code code = receive_bytes(pull, file->head_name, file->header_size, &header, error);
    if (code == DTF_OK && safetensors_parse(header, file->header_size, file->size, &file->tensors, error))
        code = FAIL(error, DTF_DATA_LOSS, "bad header in " QUOTED ": %s", file->path, error->message);
    if (code == DTF_OK)
        code = store_in_output(pull, index, 0, header, file->header_size, error);
    free(header);
    return code;
}

static dtf_code request_contents(struct pull *pull, size_t index, dtf_error *error)
{
    const struct checkpoint_file *file = &pull->checkpoint.files[index];
    struct fetch fetch = {.name = file->head_name,
                          .size = file->size,
                          .store = store_in_output,
                          .context = pull,
                          .file = index};
    if (file->header_size == 0 && file->size > 0)
        return fetcher_add(pull->fetcher, &fetch, error);
    dtf_code code = DTF_OK;
    for (size_t i = 0; code == DTF_OK && i < file->tensors.count; i++) {
        const struct safetensors_entry *entry = &file->tensors.entries[i];
        fetch.name = entry->name;
        if (pull->checkpoint.resumable)
            checkpoint_numbered_name(file, i, fetch.alias);
        fetch.dtype = entry->dtype;
        fetch.rank = entry->rank;
        fetch.shape = entry->shape;
        fetch.size = entry->size;
        fetch.offset = entry->offset;
        code = fetcher_add(pull->fetcher, &fetch, error);
    }
    return code;
}

/* A file that changed while its last pieces were on their way has failed no request yet, and a server that
 * restarted may have the same names for other bytes. One more request for each head shows both. */
static dtf_code confirm_source(struct pull *pull, dtf_error *error)
{
    dtf_code code = DTF_OK;
    for (size_t i = 0; code == DTF_OK && i < pull->checkpoint.file_count; i++) {
        const struct checkpoint_file *file = &pull->checkpoint.files[i];
        struct fetch fetch = {.name = file->head_name, .first_byte_only = true};
        if (file->size > 0)
            code = fetcher_add(pull->fetcher, &fetch, error);
    }
    return code ? code : fetcher_finish(pull->fetcher, error);
}

static void allow_reconnects(struct pull *pull)
{
    const struct checkpoint_file *file = pull->checkpoint.files;
    /* A manifest lists at least one file with a header, and so with a head that is not empty. */
    while (file->header_size == 0)
        file++;
    if (pull->checkpoint.resumable)
        fetcher_allow_reconnects(pull->fetcher, file->head_name,
                                 MIN(pull->options->reconnect_ms, pull->options->timeout_ms));
}

static dtf_code receive_files(struct pull *pull, dtf_error *error)
{
    struct checkpoint *checkpoint = &pull->checkpoint;
    double started = units_now();
    progress_start(&pull->progress, checkpoint_totals(checkpoint).file_bytes);
    allow_reconnects(pull);
    dtf_code code = DTF_OK;
    for (size_t i = 0; code == DTF_OK && i < checkpoint->file_count; i++) {
        if (checkpoint->files[i].header_size > 0)
            code = receive_header(pull, i, error);
    }
    if (code == DTF_OK)
        code = checkpoint_resolve_names(checkpoint, error);
    for (size_t i = 0; code == DTF_OK && i < checkpoint->file_count; i++)
        code = request_contents(pull, i, error);
    if (code == DTF_OK)
        code = fetcher_finish(pull->fetcher, error);
    if (code == DTF_OK)
        code = confirm_source(pull, error);
    pull->seconds = units_now() - started;
    if (code == DTF_NOT_FOUND)
        return FAIL(
            error, code,
            "the server no longer publishes what it listed, so it has restarted with other or changed files; "
            "pull again (%s)",
            error->message);
    return code;
}

static dtf_code connect_to_server(struct pull *pull, uint64_t *manifest_size, dtf_error *error)
{
    struct fetcher_options options = {.from = pull->options->peer,
                                      .recv_buf = pull->options->recv_buf,
                                      .timeout_ms = pull->options->timeout_ms,
                                      .signals = pull->signals};
    dtf_code code = dtf_node_start(pull->node, error);
    if (code == DTF_OK)
        code = fetcher_create(pull->node, &options, &pull->fetcher, error);
    if (code == DTF_OK)
        code = fetcher_connect(pull->fetcher, MANIFEST_NAME, manifest_size, error);
    if (code == DTF_NOT_FOUND)
        return FAIL(error, code, "it publishes no checkpoint; start it with `dtf serve --publish MODEL`");
    return code;
}

static dtf_code copy(struct pull *pull, uint64_t manifest_size, dtf_error *error)
{
    dtf_code code = receive_manifest(pull, manifest_size, error);
    if (code == DTF_OK)
        code = output_prepare(pull->output, &pull->checkpoint, error);
    if (code == DTF_OK)
        code = receive_files(pull, error);
    if (code == DTF_OK)
        code = statistics_get(pull->node, NULL, 0, &pull->statistics, error);
    if (code == DTF_OK)
        code = output_sync(pull->output, error);
    if (code == DTF_OK)
        code = signals_wait(pull->signals, 0, error);
    if (code == DTF_OK)
        code = output_commit(pull->output, error);
    progress_end(&pull->progress);
    return code;
}

static void print_result(const struct pull *pull)
{
    struct checkpoint_totals totals = checkpoint_totals(&pull->checkpoint);
    const json_t *peer = json_array_get(json_object_get(pull->statistics, "peers"), 0);
    const char *transport = statistics_text(peer, "transport");
    if (!pull->options->json) {
        message_print(stdout, "pulled %" PRIu64 " tensor%s (%s) into %s in %.2f s: %s/s over %s",
                      totals.tensors, totals.tensors == 1 ? "" : "s", units_size(totals.tensor_bytes).text,
                      pull->options->out, pull->seconds,
                      units_size((uint64_t)((double)totals.tensor_bytes / pull->seconds)).text, transport);
        return;
    }
    json_t *result =
        json_pack("{s:I, s:I, s:I, s:f, s:s, s:I, s:O*}", "tensors", (json_int_t)totals.tensors, "bytes",
                  (json_int_t)totals.tensor_bytes, "files", (json_int_t)pull->checkpoint.file_count,
                  "seconds", pull->seconds, "transport", transport, "grpc_payload_bytes",
                  (json_int_t)statistics_count(peer, "grpc_payload_bytes"), "fallback_reason",
                  json_object_get(peer, "fallback_reason"));
    json_dumpf(result, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(SECONDS_DIGITS));
    putchar('\n');
    json_decref(result);
}

static enum exit_status run(struct pull *pull, dtf_error *error)
{
    if (output_open(pull->options->out, &pull->output, error))
        return EXIT_STATUS_FAILED;
    uint64_t manifest_size = 0;
    enum exit_status status = exit_status_of(connect_to_server(pull, &manifest_size, error));
    if (status == EXIT_STATUS_OK && copy(pull, manifest_size, error))
        status = EXIT_STATUS_FAILED;
    if (status == EXIT_STATUS_OK)
        print_result(pull);
    else
        message_format(error, error->code, "pull from %s: %s", pull->options->peer, error->message);
    return status;
}

enum exit_status pull_run(const struct options *options, dtf_error *error)
{
    struct pull pull = {.options = options};
    if (signals_open(&pull.signals, error))
        return EXIT_STATUS_FAILED;
    enum exit_status status = exit_status_of(setup_node(options, &pull.node, error));
    if (status == EXIT_STATUS_OK) {
        status = run(&pull, error);
        output_close(pull.output);
        fetcher_destroy(pull.fetcher);
        dtf_node_destroy(pull.node);
        checkpoint_free(&pull.checkpoint);
        json_decref(pull.statistics);
    }
    close(pull.signals);
    return status;
}
