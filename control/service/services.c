#include "control/service/services.h"

#include "base/error.h"
#include "base/macros.h"
#include "node.pb-c.h"
#include "worker.pb-c.h"

const struct server_method *services_methods(size_t *count)
{
    static const struct server_method methods[] = {
        {METHOD_FETCH, &dtf__fetch_request__descriptor, serve_fetch, false},
        {METHOD_RECV_TENSOR, &tensorflow__recv_tensor_request__descriptor, serve_recv_tensor, false},
        {METHOD_RECV_BUF, &tensorflow__recv_buf_request__descriptor, serve_recv_buf, false},
        {METHOD_GET_STATUS, &tensorflow__get_status_request__descriptor, serve_get_status, false},
        {METHOD_GET_STATS, &dtf__get_stats_request__descriptor, serve_get_stats, true},
    };
    *count = COUNT_OF(methods);
    return methods;
}

dtf_code services_check_fallback(const dtf_node *node, dtf_error *error)
{
    if (router_allows_grpc(node->router))
        return DTF_OK;
    return error_set(error, DTF_FAILED_PRECONDITION,
                     "%s sends no payloads over gRPC, because its \"fallback\" is false; give both nodes a "
                     "transport that works between them",
                     node->name);
}
