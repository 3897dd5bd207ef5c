/* dtf serve */
#include "commands.h"
#include "message.h"
#include "paths.h"
#include "setup.h"
#include "signals.h"
#include "units.h"

#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

struct serve {
    const struct options *options;
    dtf_checkpoint_info first;
    size_t left_out;
};

/* No pull starts while a later version is being announced, so a pipe that is full gets no more lines. */
static bool may_print(const struct serve *serve, FILE *stream)
{
    return serve->first.struct_size == 0 || poll(&(struct pollfd){fileno(stream), POLLOUT, 0}, 1, 0) != 0;
}

static void on_path(void *context, dtf_path_fate fate, const char *path)
{
    struct serve *serve = context;
    if (may_print(serve, stderr))
        paths_print(fate, path, &serve->left_out);
}

static void print_version(const char *lead, const struct serve *serve, const dtf_checkpoint_info *info)
{
    message_print(stdout,
                  "%spublishing %" PRIu64 " tensor%s (%s) from %s: version %" PRIu64 ", %" PRIu64
                  " file%s (%s)",
                  lead, info->tensors, info->tensors == 1 ? "" : "s", units_size(info->tensor_bytes).text,
                  serve->options->publish, info->version, info->files, info->files == 1 ? "" : "s",
                  units_size(info->file_bytes).text);
    fflush(stdout);
}

static void on_version(void *context, const dtf_checkpoint_info *info)
{
    struct serve *serve = context;
    if (may_print(serve, stderr))
        paths_end(&serve->left_out);
    serve->left_out = 0;
    if (serve->first.struct_size == 0)
        serve->first = *info;
    else if (may_print(serve, stdout))
        print_version("now ", serve, info);
}

static dtf_code publish(dtf_node *node, struct serve *serve, dtf_error *error)
{
    const struct options *options = serve->options;
    dtf_checkpoint_publish_args args = {.struct_size = sizeof args,
                                        .path = options->publish,
                                        .follow_links = options->follow_links,
                                        .excludes = options->excludes,
                                        .exclude_count = options->exclude_count,
                                        .on_path = on_path,
                                        .on_version = on_version,
                                        .context = serve};
    return dtf_checkpoint_publish(node, &args, error);
}

static void announce(const dtf_node *node, const struct serve *serve)
{
    char lead[DTF_ERROR_MESSAGE_SIZE];
    snprintf(lead, sizeof lead, "ready on %s as %s, ", dtf_node_address(node), dtf_node_task(node));
    if (serve->options->publish)
        print_version(lead, serve, &serve->first);
    else
        message_print(stdout, "%spublishing nothing", lead);
    fflush(stdout);
}

enum exit_status serve_run(const struct options *options, dtf_error *error)
{
    int signals;
    if (signals_open(&signals, error))
        return EXIT_STATUS_FAILED;
    dtf_node *node = NULL;
    struct serve serve = {.options = options};
    enum exit_status status = exit_status_of(setup_node(options, &node, error));
    /* Publishing comes before listening, so that a puller that is already waiting finds the checkpoint. */
    if (status == EXIT_STATUS_OK && options->publish && publish(node, &serve, error))
        status = EXIT_STATUS_FAILED;
    if (status == EXIT_STATUS_OK) {
        /* Keeps a later version's line from coming before the first. */
        flockfile(stdout);
        status = exit_status_of(dtf_node_start(node, error));
        if (status == EXIT_STATUS_OK)
            announce(node, &serve);
        funlockfile(stdout);
    }
    if (status == EXIT_STATUS_OK)
        signals_wait(signals, -1, error);
    dtf_node_destroy(node);
    close(signals);
    return status;
}
