/* Counting, and the statistics as JSON. */
#include "base/json_write.h"
#include "plugin/loader/router_private.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void counters_add(dtf_peer_counters *sum, const dtf_peer_counters *part)
{
    sum->bytes_sent += part->bytes_sent;
    sum->bytes_received += part->bytes_received;
    sum->tensors_sent += part->tensors_sent;
    sum->tensors_received += part->tensors_received;
    sum->copied_bytes += part->copied_bytes;
    sum->round_trips += part->round_trips;
    sum->messages_sent += part->messages_sent;
    sum->reconnects += part->reconnects;
}

static void count_grpc(struct grpc_counters *counters, bool sent, uint64_t bytes, uint64_t tensors)
{
    atomic_fetch_add(sent ? &counters->bytes_sent : &counters->bytes_received, bytes);
    atomic_fetch_add(sent ? &counters->tensors_sent : &counters->tensors_received, tensors);
}

void route_totals_add(struct route_totals *sum, const struct route_totals *part)
{
    counters_add(&sum->plugins, &part->plugins);
    count_grpc(&sum->grpc, true, part->grpc.bytes_sent, part->grpc.tensors_sent);
    count_grpc(&sum->grpc, false, part->grpc.bytes_received, part->grpc.tensors_received);
}

void route_count_grpc(struct route *route, bool sent, uint64_t bytes, uint64_t tensors)
{
    count_grpc(&route->totals.grpc, sent, bytes, tensors);
}

void router_count_grpc(struct router *router, const char *task, bool sent, uint64_t bytes, uint64_t tensors)
{
    pthread_mutex_lock(&router->lock);
    dial_warn_if_unusable(router);
    struct route *route = route_get(router, task);
    if (route) {
        route_count_grpc(route, sent, bytes, tensors);
        route_note_grpc(route, NULL);
        route_settle(route);
    } else {
        count_grpc(&router->departed.grpc, sent, bytes, tensors);
        router->departed_count++;
    }
    pthread_mutex_unlock(&router->lock);
}

static void begin_object(FILE *out, const char *separator, const char *task)
{
    fprintf(out, "%s{\"task\": ", separator);
    json_write_string(out, task);
}

static void write_totals(FILE *out, const struct route_totals *totals)
{
    const dtf_peer_counters *plugins = &totals->plugins;
    const struct grpc_counters *grpc = &totals->grpc;
    json_write_count(out, "bytes_sent", plugins->bytes_sent + grpc->bytes_sent);
    json_write_count(out, "bytes_received", plugins->bytes_received + grpc->bytes_received);
    json_write_count(out, "tensors_sent", plugins->tensors_sent + grpc->tensors_sent);
    json_write_count(out, "tensors_received", plugins->tensors_received + grpc->tensors_received);
    json_write_count(out, "grpc_payload_bytes", grpc->bytes_sent + grpc->bytes_received);
    json_write_count(out, "copied_bytes", plugins->copied_bytes);
    json_write_count(out, "round_trips", plugins->round_trips);
    json_write_count(out, "messages_sent", plugins->messages_sent);
    json_write_count(out, "reconnects", plugins->reconnects);
}

static void add_live_sessions(const struct route *route, dtf_peer_counters *sum)
{
    const struct session *session;
    TAILQ_FOREACH(session, &route->sessions, link) {
        if (session->peer) {
            dtf_peer_counters counters = {.struct_size = sizeof counters};
            session_ops(session)->peer_counters(session->peer, &counters);
            counters_add(sum, &counters);
        } else if (session->state == SESSION_CLOSING) {
            counters_add(sum, &session->counters);
        }
    }
}

/* Returns false, and writes nothing, for a task that was never reached. */
static bool write_route(FILE *out, const char *separator, const struct route *route)
{
    struct route_totals totals = {0};
    route_totals_add(&totals, &route->totals);
    add_live_sessions(route, &totals.plugins);
    const struct grpc_counters *grpc = &totals.grpc;
    if (!route->transport &&
        !(grpc->bytes_sent | grpc->bytes_received | grpc->tensors_sent | grpc->tensors_received))
        return false;

    const char *transport = route->transport ? route->transport : GRPC_TRANSPORT;
    begin_object(out, separator, route->task);
    json_write_text(out, "transport", transport);
    json_write_text(out, "path", route->path);
    if (route->fallback_reason && strcmp(transport, GRPC_TRANSPORT) == 0)
        json_write_text(out, "fallback_reason", route->fallback_reason);
    write_totals(out, &totals);
    fputc('}', out);
    return true;
}

static void write_peers(FILE *out, const struct router *router)
{
    const char *separator = "";
    const struct route *route;
    TAILQ_FOREACH(route, &router->routes, link)
        if (write_route(out, separator, route))
            separator = ", ";
    if (router->departed_count > 0) {
        begin_object(out, separator, ROUTER_DEPARTED_TASK);
        json_write_text(out, "transport", "none");
        json_write_text(out, "path", "");
        write_totals(out, &router->departed);
        fputc('}', out);
    }
}

char *router_stats_json(struct router *router, const struct router_counter *extra, size_t extra_count)
{
    char *json = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&json, &size);
    if (!out)
        return NULL;
    begin_object(out, "", router->task);
    for (size_t i = 0; i < extra_count; i++)
        json_write_count(out, extra[i].name, extra[i].value);
    dtf_plugin_counters counters = transports_counters(&router->transports);
    json_write_count(out, "registrations", counters.registrations);
    json_write_count(out, "registered_bytes", counters.registered_bytes);
    json_write_count(out, "doorbells", counters.doorbells);
    json_write_count(out, "completions", counters.completions);

    fputs(", \"peers\": [", out);
    pthread_mutex_lock(&router->lock);
    write_peers(out, router);
    pthread_mutex_unlock(&router->lock);
    fputs("]}", out);
    return json_write_finish(out, &json);
}
