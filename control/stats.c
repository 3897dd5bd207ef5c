#include "base/error.h"
#include "base/macros.h"
#include "control/executor.h"
#include "control/part.h"
#include "control/peers.h"
#include "control/rpc/client.h"
#include "control/waiter.h"
#include "node.pb-c.h"

#include <dtf/stats.h>

#include <inttypes.h>
#include <stdlib.h>

#define METHOD_GET_STATS "/dtf.Node/GetStats"

static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "no memory for the statistics"};

static char *own_stats(dtf_node *node)
{
    struct router_counter extra[] = {{"grpc_calls", node_call_count(node)}};
    return router_stats_json(node->router, extra, COUNT_OF(extra));
}

static void serve_get_stats(void *context, struct server_call *call, void *message)
{
    (void)message;
    Dtf__GetStatsResponse response = DTF__GET_STATS_RESPONSE__INIT;
    response.json = own_stats(context);
    if (response.json)
        server_call_respond(call, &response.base);
    else
        server_call_finish(call, &no_memory);
    free(response.json);
}

static void on_response(void *waiter, const dtf_error *error, void *message)
{
    const Dtf__GetStatsResponse *response = message;
    char *json = error ? NULL : strdup(response->json);
    waiter_wake(waiter, error || json ? error : &no_memory, json);
}

static dtf_code ask(dtf_node *node, const char *of, uint64_t timeout_ms, char **json, dtf_error *error)
{
    struct config_address address;
    dtf_code code = peers_address(node, of, &address, error);
    if (code != DTF_OK)
        return code;
    Dtf__GetStatsRequest request = DTF__GET_STATS_REQUEST__INIT;
    struct client_target target = {.address = address.text,
                                   .method = METHOD_GET_STATS,
                                   .deadline_ns = deadline_after(timeout_ms),
                                   .uncounted = true};
    struct waiter waiter;
    waiter_init(&waiter, error);
    code = waiter_finish(&waiter,
                         client_unary(node->client, &target, &request.base,
                                      &dtf__get_stats_response__descriptor, on_response, &waiter, error));
    *json = waiter.result;
    if (code == DTF_DEADLINE_EXCEEDED)
        return error_set(error, code,
                         "no answer from %s within %" PRIu64 " ms; check that the node is running there",
                         address.text, timeout_ms);
    if (code == DTF_UNIMPLEMENTED)
        return error_set(error, code, "the server at %s is not a C node of dtf", address.text);
    return code;
}

dtf_code dtf_stats_json(dtf_node *node, const char *of, uint64_t timeout_ms, char **json, dtf_error *error)
{
    if (!of || (node->listening && strcmp(of, node->name) == 0)) {
        *json = own_stats(node);
        return *json ? DTF_OK : error_copy(error, &no_memory);
    }
    dtf_code code = ask(node, of, timeout_ms, json, error);
    if (code != DTF_OK && error)
        error_format(error, code, "GetStats from %s: %s", of, error->message);
    return code;
}

static const struct server_method methods[] = {
    {METHOD_GET_STATS, &dtf__get_stats_request__descriptor, serve_get_stats, true}, {0}};

const struct part stats_part = {.methods = methods};
