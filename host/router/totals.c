/* Counting what a route has moved, and what went wrong on it. */
#include "base/latency.h"
#include "host/router/router_private.h"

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
    sum->losses += part->losses;
    sum->latency.sum_us += part->latency.sum_us;
    for (size_t i = 0; i < DTF_LATENCY_BUCKETS; i++)
        sum->latency.buckets[i] += part->latency.buckets[i];
}

static void count_grpc(struct grpc_counters *counters, bool sent, uint64_t bytes, uint64_t tensors)
{
    atomic_fetch_add(sent ? &counters->bytes_sent : &counters->bytes_received, bytes);
    atomic_fetch_add(sent ? &counters->tensors_sent : &counters->tensors_received, tensors);
}

void route_totals_add(struct route_totals *sum, const struct route_totals *part)
{
    counters_add(&sum->plugins, &part->plugins);
    rails_add(&sum->rails, &part->rails);
    sum->errors += part->errors;
    sum->fallbacks += part->fallbacks;
    count_grpc(&sum->grpc, true, part->grpc.bytes_sent, part->grpc.tensors_sent);
    count_grpc(&sum->grpc, false, part->grpc.bytes_received, part->grpc.tensors_received);
    sum->grpc.latency_sum_us += part->grpc.latency_sum_us;
    for (size_t i = 0; i < DTF_LATENCY_BUCKETS; i++)
        sum->grpc.latency_buckets[i] += part->grpc.latency_buckets[i];
}

void route_count_grpc(struct route *route, bool sent, uint64_t bytes, uint64_t tensors)
{
    count_grpc(&route->totals.grpc, sent, bytes, tensors);
}

void route_time_grpc(struct route *route, uint64_t started_ns)
{
    uint64_t us = latency_us(clock_now() - started_ns);
    route->totals.grpc.latency_sum_us += us;
    route->totals.grpc.latency_buckets[latency_bucket(us)]++;
}

void route_count_fallback(struct route *route)
{
    route->totals.fallbacks += !route->fell_back;
    route->fell_back = true;
}

void route_count_error(struct route *route, const dtf_error *error)
{
    struct router *router = route->router;
    pthread_mutex_lock(&router->lock);
    route->totals.errors++;
    free(route->last_error);
    route->last_error = strdup(error->message);
    router_log(router, DTF_LOG_DEBUG, "%s failed to receive: %s", router->task, error->message);
    pthread_mutex_unlock(&router->lock);
}

void router_count_grpc(struct router *router, const char *task, bool sent, uint64_t bytes, uint64_t tensors)
{
    pthread_mutex_lock(&router->lock);
    dial_warn_if_unusable(router);
    struct route *route = route_get(router, task);
    if (route) {
        route_count_grpc(route, sent, bytes, tensors);
        route_note_grpc(route, NULL);
        if (route->fallback_reason && !route_is_up(route))
            route_count_fallback(route);
        route_settle(route);
    } else {
        count_grpc(&router->departed.grpc, sent, bytes, tensors);
        router->departed_count++;
    }
    pthread_mutex_unlock(&router->lock);
}
