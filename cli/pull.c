/* dtf pull */
#include "base/json_write.h"
#include "commands.h"
#include "message.h"
#include "paths.h"
#include "progress.h"
#include "setup.h"
#include "signals.h"
#include "statistics.h"
#include "units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

struct pull {
    const struct options *options;
    int signals;
    bool interrupted, has_progress;
    struct progress progress;
    size_t left_out_count;
    FILE *left_out; /* The members of a JSON array. */
    char *left_out_text;
    size_t left_out_size;
};

static bool keep_going(void *context)
{
    struct pull *pull = context;
    dtf_error error;
    pull->interrupted = signals_wait(pull->signals, 0, &error) != DTF_OK;
    return !pull->interrupted;
}

static void on_path(void *context, dtf_path_fate fate, const char *path)
{
    struct pull *pull = context;
    progress_end(&pull->progress);
    pull->has_progress = false;
    if (fate == DTF_PATH_LEFT_OUT) {
        fputs(pull->left_out_count > 0 ? ", " : "", pull->left_out);
        json_write_string(pull->left_out, path);
    }
    paths_print(fate, path, &pull->left_out_count);
}

static void on_progress(void *context, const dtf_checkpoint_info *info)
{
    struct pull *pull = context;
    if (!pull->has_progress || pull->progress.total != info->file_bytes)
        progress_start(&pull->progress, info->file_bytes);
    pull->has_progress = true;
    progress_reach(&pull->progress, info->done_bytes);
}

static void print_line(const struct pull *pull, const dtf_checkpoint_info *info, const char *transport)
{
    bool has_tensors = info->tensors > 0;
    uint64_t count = has_tensors ? info->tensors : info->files;
    message_print(stdout,
                  "pulled %" PRIu64 " %s%s (%s) into %s in %.2f s: %s/s over %s; version %" PRIu64
                  ", %s transferred",
                  count, has_tensors ? "tensor" : "file", count == 1 ? "" : "s",
                  units_size(has_tensors ? info->tensor_bytes : info->file_bytes).text, pull->options->out,
                  info->seconds, units_size((uint64_t)((double)info->transferred_bytes / info->seconds)).text,
                  transport, info->version, units_size(info->transferred_bytes).text);
}

static void print_json(const struct pull *pull, const dtf_checkpoint_info *info, const json_t *peer)
{
    printf("{\"version\": %" PRIu64, info->version);
    json_write_count(stdout, "tensors", info->tensors);
    json_write_count(stdout, "bytes", info->tensor_bytes);
    json_write_count(stdout, "files", info->files);
    json_write_count(stdout, "file_bytes", info->file_bytes);
    json_write_count(stdout, "transferred_bytes", info->transferred_bytes);
    if (pull->options->relay)
        json_write_count(stdout, "relayed_bytes", info->relayed_bytes);
    printf(", \"left_out\": [%s], \"seconds\": %.6g", pull->left_out_text, info->seconds);
    json_write_text(stdout, "transport", statistics_text(peer, "transport"));
    json_write_count(stdout, "grpc_payload_bytes", statistics_count(peer, "grpc_payload_bytes"));
    if (json_object_get(peer, "fallback_reason"))
        json_write_text(stdout, "fallback_reason", statistics_text(peer, "fallback_reason"));
    puts("}");
}

static dtf_code print_result(dtf_node *node, const struct pull *pull, const dtf_checkpoint_info *info,
                             dtf_error *error)
{
    json_t *statistics;
    if (fflush(pull->left_out) != 0)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    if (statistics_get(node, NULL, 0, &statistics, error))
        return error->code;
    const json_t *peer = json_array_get(json_object_get(statistics, "peers"), 0);
    if (pull->options->json)
        print_json(pull, info, peer);
    else
        print_line(pull, info, statistics_text(peer, "transport"));
    json_decref(statistics);
    return DTF_OK;
}

static dtf_code run(dtf_node *node, struct pull *pull, dtf_error *error)
{
    const struct options *options = pull->options;
    dtf_model_open_args source = {.struct_size = sizeof source,
                                  .from = options->peer,
                                  .published_only = true,
                                  .timeout_ms = (uint64_t)options->timeout_ms,
                                  .reconnect_ms = (uint64_t)MIN(options->reconnect_ms, options->timeout_ms),
                                  .keep_going = keep_going,
                                  .context = pull,
                                  .relay = options->relay};
    dtf_checkpoint_pull_args args = {.struct_size = sizeof args,
                                     .source = &source,
                                     .path = options->out,
                                     .extras = options->extras,
                                     .excludes = options->excludes,
                                     .exclude_count = options->exclude_count,
                                     .by_recv_tensor = !options->recv_buf,
                                     .on_path = on_path,
                                     .on_progress = on_progress,
                                     .context = pull};
    dtf_checkpoint_info info = {.struct_size = sizeof info};
    dtf_code code = dtf_checkpoint_pull(node, &args, &info, error);
    progress_end(&pull->progress);
    paths_end(&pull->left_out_count);
    if (code == DTF_CANCELLED && pull->interrupted)
        return FAIL(error, code, "pull from %s: interrupted by a signal", options->peer);
    if (code == DTF_NOT_FOUND)
        return FAIL(
            error, code,
            "pull from %s: it publishes no model; start it with `dtf serve --publish MODEL`, or publish "
            "from its program, with this release of dtf",
            options->peer);
    return code ? code : print_result(node, pull, &info, error);
}

enum exit_status pull_run(const struct options *options, dtf_error *error)
{
    struct pull pull = {.options = options};
    if (signals_open(&pull.signals, error))
        return EXIT_STATUS_FAILED;
    dtf_node *node = NULL;
    pull.left_out = open_memstream(&pull.left_out_text, &pull.left_out_size);
    dtf_code code = pull.left_out ? setup_node(options, &node, error)
                                  : FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    if (code == DTF_OK && (code = dtf_node_start(node, error)) == DTF_OK)
        code = run(node, &pull, error);
    dtf_node_destroy(node);
    if (pull.left_out)
        free(json_write_finish(pull.left_out, &pull.left_out_text));
    close(pull.signals);
    return exit_status_of(code);
}
