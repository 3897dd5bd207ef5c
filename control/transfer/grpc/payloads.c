#include "control/transfer/grpc/payloads.h"
#include "base/error.h"
#include "control/part.h"
#include "control/transfer/grpc/stream.h"

#include <stdlib.h>

dtf_code fallback_check_allowed(const dtf_node *node, dtf_error *error)
{
    if (router_allows_grpc(node->router))
        return DTF_OK;
    return error_set(error, DTF_FAILED_PRECONDITION,
                     "%s sends no payloads over gRPC, because its \"fallback\" is false; give both nodes a "
                     "transport that works between them",
                     node->name);
}

static dtf_code create(dtf_node *node, dtf_error *error)
{
    node->fallback = calloc(1, sizeof *node->fallback);
    if (!node->fallback)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");
    pacer_init(&node->fallback->pacer);
    table_init(&node->fallback->deliveries);
    table_init(&node->fallback->lanes);
    return DTF_OK;
}

static void destroy(dtf_node *node)
{
    if (!node->fallback)
        return;
    lanes_free(&node->fallback->lanes);
    table_free(&node->fallback->deliveries);
    pacer_free(&node->fallback->pacer);
    free(node->fallback);
}

const struct part fallback_part = {.methods = fallback_methods, .create = create, .destroy = destroy};
