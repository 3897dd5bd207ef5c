/* The statistics as JSON. */
#include "base/clock.h"
#include "base/json_write.h"
#include "host/pending.h"
#include "host/router/router_private.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_TRANSPORT "none"

static void begin_object(FILE *out, const char *separator, const char *task)
{
    fprintf(out, "%s{\"task\": ", separator);
    json_write_string(out, task);
}

static void write_latency(FILE *out, const struct route_totals *totals)
{
    const dtf_latency *plugins = &totals->plugins.latency;
    fprintf(out, ", \"latency\": {\"sum_us\": %" PRIu64 ", \"buckets\": [",
            plugins->sum_us + totals->grpc.latency_sum_us);
    for (size_t i = 0; i < DTF_LATENCY_BUCKETS; i++)
        fprintf(out, "%s%" PRIu64, i ? ", " : "", plugins->buckets[i] + totals->grpc.latency_buckets[i]);
    fputs("]}", out);
}

static void write_rails(FILE *out, const struct rails *rails)
{
    fputs(", \"rails\": [", out);
    for (size_t i = 0; i < rails->count; i++) {
        const struct rail *rail = &rails->items[i];
        fprintf(out, "%s{\"in_use\": %s", i ? ", " : "", rail->in_use ? "true" : "false");
        json_write_text(out, "name", rail->name);
        json_write_count(out, "bytes_sent", rail->bytes_sent);
        json_write_count(out, "bytes_received", rail->bytes_received);
        json_write_count(out, "faults", rail->faults);
        fputc('}', out);
    }
    fputc(']', out);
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
    json_write_count(out, "losses", plugins->losses);
    json_write_count(out, "errors", totals->errors);
    json_write_count(out, "fallbacks", totals->fallbacks);
    write_latency(out, totals);
    write_rails(out, &totals->rails);
}

/* Returns how many are up. */
static uint64_t add_live_sessions(const struct route *route, struct route_totals *sum)
{
    uint64_t up = 0;
    const struct session *session;
    TAILQ_FOREACH(session, &route->sessions, link) {
        up += session->state == SESSION_UP;
        if (session->peer) {
            dtf_peer_counters counters = {.struct_size = sizeof counters};
            session_ops(session)->peer_counters(session->peer, &counters);
            counters_add(&sum->plugins, &counters);
            rails_add_session(&sum->rails, session_ops(session), session->peer, true);
        } else if (session->state == SESSION_CLOSING) {
            counters_add(&sum->plugins, &session->counters);
        }
    }
    return up;
}

/* NULL for a task that was never reached, is not silent, and from which no receive has failed. */
static const char *transport_of(const struct route *route)
{
    const struct grpc_counters *grpc = &route->totals.grpc;
    if (route->transport)
        return route->transport;
    if (grpc->bytes_sent | grpc->bytes_received | grpc->tensors_sent | grpc->tensors_received)
        return GRPC_TRANSPORT;
    if (route->totals.errors > 0 || route->reported_silent)
        return route_uses_grpc(route) ? GRPC_TRANSPORT : NO_TRANSPORT;
    return NULL;
}

/* False if there is nothing to write. */
static bool write_route(FILE *out, const char *separator, const struct route *route)
{
    const char *transport = transport_of(route);
    if (!transport)
        return false;
    struct route_totals totals = {0};
    route_totals_add(&totals, &route->totals);
    uint64_t sessions = add_live_sessions(route, &totals);

    begin_object(out, separator, route->task);
    json_write_text(out, "transport", transport);
    json_write_text(out, "path", route->path);
    if (route->fallback_reason && strcmp(transport, GRPC_TRANSPORT) == 0)
        json_write_text(out, "fallback_reason", route->fallback_reason);
    if (route->last_error)
        json_write_text(out, "last_error", route->last_error);
    json_write_count(out, "sessions", sessions);
    json_write_count(out, "silent_ms", route_silent_ms(route));
    write_totals(out, &totals);
    fputc('}', out);
    rails_free(&totals.rails);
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
        json_write_text(out, "transport", NO_TRANSPORT);
        json_write_text(out, "path", "");
        json_write_count(out, "sessions", 0);
        json_write_count(out, "silent_ms", 0);
        write_totals(out, &router->departed);
        fputc('}', out);
    }
}

static void write_pending(FILE *out, const struct pending *pending)
{
    uint64_t now = clock_now();
    json_write_count(out, "pending_receives", pending->total);
    fputs(", \"oldest_pending\": [", out);
    for (size_t i = 0; i < pending->count; i++) {
        const struct pending_receive *receive = &pending->oldest[i];
        fprintf(out, "%s{\"step\": %" PRId64, i ? ", " : "", receive->step);
        json_write_text(out, "name", receive->name);
        json_write_text(out, "peer", receive->peer);
        json_write_count(out, "age_ms", (now - receive->since_ns) / NS_PER_MS);
        fputc('}', out);
    }
    fputc(']', out);
}

char *router_stats_json(struct router *router, const struct router_counter *extra, size_t extra_count)
{
    char *json = NULL;
    size_t size = 0;
    struct pending *pending = calloc(1, sizeof *pending);
    FILE *out = pending ? open_memstream(&json, &size) : NULL;
    if (!out) {
        free(pending);
        return NULL;
    }
    begin_object(out, "", router->task);
    for (size_t i = 0; i < extra_count; i++)
        json_write_count(out, extra[i].name, extra[i].value);
    dtf_plugin_counters counters = transports_counters(&router->transports);
    json_write_count(out, "registrations", counters.registrations);
    json_write_count(out, "registered_bytes", counters.registered_bytes);
    json_write_count(out, "doorbells", counters.doorbells);
    json_write_count(out, "completions", counters.completions);
    if (router->host.list_pending)
        router->host.list_pending(router->host.context, pending);
    write_pending(out, pending);
    free(pending);

    fputs(", \"peers\": [", out);
    pthread_mutex_lock(&router->lock);
    write_peers(out, router);
    pthread_mutex_unlock(&router->lock);
    fputs("]}", out);
    return json_write_finish(out, &json);
}
