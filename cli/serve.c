/* dtf serve */
#include "commands.h"
#include "message.h"
#include "setup.h"
#include "signals.h"
#include "source.h"

#include <inttypes.h>
#include <unistd.h>

static void announce(const dtf_node *node, const struct source *source, const char *path)
{
    if (source) {
        struct checkpoint_totals totals = checkpoint_totals(source_checkpoint(source));
        message_print(stdout, "ready on %s as %s, publishing %" PRIu64 " tensor%s (%s) from %s",
                      dtf_node_address(node), dtf_node_task(node), totals.tensors,
                      totals.tensors == 1 ? "" : "s", units_size(totals.tensor_bytes).text, path);
    } else {
        message_print(stdout, "ready on %s as %s, publishing nothing", dtf_node_address(node),
                      dtf_node_task(node));
    }
    fflush(stdout);
}

enum exit_status serve_run(const struct options *options, dtf_error *error)
{
    int signals;
    if (signals_open(&signals, error))
        return EXIT_STATUS_FAILED;
    dtf_node *node = NULL;
    struct source *source = NULL;
    enum exit_status status = exit_status_of(setup_node(options, &node, error));
    if (status)
        goto close_signals;

    /* Publishing comes before listening, so that a puller that is already waiting never finds a part. */
    if (options->publish &&
        (source_open(options->publish, &source, error) || source_publish(source, node, error)))
        status = EXIT_STATUS_FAILED;
    else
        status = exit_status_of(dtf_node_start(node, error));
    if (status == EXIT_STATUS_OK) {
        announce(node, source, options->publish);
        signals_wait(signals, -1, error);
    }

    dtf_node_destroy(node);
    source_close(source);
close_signals:
    close(signals);
    return status;
}
