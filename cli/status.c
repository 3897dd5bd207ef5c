/* dtf status */
#include "commands.h"
#include "message.h"
#include "setup.h"
#include "statistics.h"
#include "units.h"

#include <inttypes.h>
#include <string.h>

#define MAX_PEER_COLUMN 64

static struct size_text size_of(const json_t *object, const char *key)
{
    return units_size(statistics_count(object, key));
}

static int peer_column_width(const json_t *peers)
{
    size_t width = strlen("PEER");
    for (size_t i = 0; i < json_array_size(peers); i++) {
        size_t length = strnlen(statistics_text(json_array_get(peers, i), "task"), MAX_PEER_COLUMN);
        if (length > width)
            width = length;
    }
    return (int)width;
}

static void print_peer(const json_t *peer, int width)
{
    message_print(stdout, "%-*s  %-9s %11s %11s %11s %11s %10" PRIu64 "  %s", width,
                  statistics_text(peer, "task"), statistics_text(peer, "transport"),
                  size_of(peer, "bytes_sent").text, size_of(peer, "bytes_received").text,
                  size_of(peer, "grpc_payload_bytes").text, size_of(peer, "copied_bytes").text,
                  statistics_count(peer, "reconnects"), statistics_text(peer, "path"));
    if (json_object_get(peer, "fallback_reason"))
        message_print(stdout, "  fell back to gRPC: %s", statistics_text(peer, "fallback_reason"));
}

static void print_table(const json_t *statistics)
{
    const json_t *peers = json_object_get(statistics, "peers");
    size_t count = json_array_size(peers);
    message_print(stdout, "%s: %zu peer%s, %s registered, %" PRIu64 " gRPC calls",
                  statistics_text(statistics, "task"), count, count == 1 ? "" : "s",
                  size_of(statistics, "registered_bytes").text, statistics_count(statistics, "grpc_calls"));
    if (count == 0)
        return;
    int width = peer_column_width(peers);
    printf("%-*s  %-9s %11s %11s %11s %11s %10s  %s\n", width, "PEER", "TRANSPORT", "SENT", "RECEIVED",
           "OVER GRPC", "COPIED", "RECONNECTS", "PATH");
    for (size_t i = 0; i < count; i++)
        print_peer(json_array_get(peers, i), width);
}

enum exit_status status_run(const struct options *options, dtf_error *error)
{
    dtf_node *node;
    dtf_code code = setup_node(options, &node, error);
    if (code)
        return exit_status_of(code);
    json_t *statistics = NULL;
    code = dtf_node_start(node, error);
    if (code == DTF_OK)
        code = statistics_get(node, options->peer, options->timeout_ms, &statistics, error);
    dtf_node_destroy(node);
    if (code)
        return exit_status_of(code);

    if (options->json) {
        json_dumpf(statistics, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        print_table(statistics);
    }
    json_decref(statistics);
    return EXIT_STATUS_OK;
}
