#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "control/node/state.h"
#include "control/peers/calls.h"
#include "control/proto/methods.h"
#include "control/rpc/client.h"
#include "control/rpc/message.h"
#include "control/rpc/server.h"
#include "host/tensor_wire.h"
#include "node.pb-c.h"
#include "worker.pb-c.h"

#include <dtf/stats.h>

#include <stdlib.h>

#define METHOD_GET_STATS "/dtf.Node/GetStats"

static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "no memory for the statistics"};

static char *own_stats(dtf_node *node)
{
    struct server *server = node->server;
    uint64_t calls = client_call_count(node->parts.client) + (server ? server_call_count(server) : 0);
    struct router_counter extra[] = {{"grpc_calls", calls}};
    return router_stats_json(node->parts.router, extra, COUNT_OF(extra));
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

static dtf_code ask_c_node(dtf_node *node, struct call_spec spec, char **json, dtf_error *error)
{
    Dtf__GetStatsRequest request = DTF__GET_STATS_REQUEST__INIT;
    spec.method = METHOD_GET_STATS;
    spec.response_type = &dtf__get_stats_response__descriptor;
    void *response;
    dtf_code code = call_wait(node->parts.calls, &spec, &request.base, &response, error);
    if (code != DTF_OK)
        return code;
    *json = strdup(((Dtf__GetStatsResponse *)response)->json);
    message_free(response);
    return DTF_OK;
}

static dtf_code ask_tensorflow(dtf_node *node, struct call_spec spec, char **json, dtf_error *error)
{
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.rendezvous_key = message_text(STATS_KEY);
    spec.method = METHOD_RECV_TENSOR;
    spec.response_type = &tensorflow__recv_tensor_response__descriptor;
    void *response;
    dtf_code code = call_wait(node->parts.calls, &spec, &request.base, &response, error);
    if (code == DTF_OK) {
        const Tensorflow__Any *any = ((Tensorflow__RecvTensorResponse *)response)->transport_options;
        if (any && any->value.len > 0 && message_text_is(any->type_url, STATS_TYPE_URL))
            *json = strndup((const char *)any->value.data, any->value.len);
        else
            code = DTF_UNIMPLEMENTED;
        message_free(response);
    }
    if (code == DTF_UNIMPLEMENTED || code == DTF_INVALID_ARGUMENT)
        return error_set(error, DTF_UNIMPLEMENTED,
                         "the server there is neither a C node of dtf, nor a TensorFlow server with the "
                         "protocol grpc+auto, grpc+rdma or grpc+shm");
    return code;
}

static dtf_code ask(dtf_node *node, const char *of, uint64_t timeout_ms, char **json, dtf_error *error)
{
    struct call_spec spec = {.task = of, .deadline_ns = deadline_after(timeout_ms), .uncounted = true};
    dtf_error cause;
    *json = NULL;
    dtf_code code = ask_c_node(node, spec, json, &cause);
    if (code == DTF_UNIMPLEMENTED)
        code = ask_tensorflow(node, spec, json, &cause);
    if (code != DTF_OK)
        return error_copy(error, &cause);
    return *json ? DTF_OK : error_copy(error, &no_memory);
}

dtf_code dtf_stats_json(dtf_node *node, const char *of, uint64_t timeout_ms, char **json, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("get the statistics", error);
    if (!of || identity_is_task(&node->self, of)) {
        *json = own_stats(node);
        return *json ? DTF_OK : error_copy(error, &no_memory);
    }
    dtf_code code = ask(node, of, timeout_ms, json, error);
    if (code != DTF_OK)
        error_prefix(error, "get the statistics of %s", of);
    return code;
}

static const struct server_method methods[] = {{.name = METHOD_GET_STATS,
                                                .request_type = &dtf__get_stats_request__descriptor,
                                                .serve = serve_get_stats,
                                                .uncounted = true},
                                               {0}};

const struct part stats_part = {.methods = methods};
