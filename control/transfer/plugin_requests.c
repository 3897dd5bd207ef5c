#include "control/transfer/plugin_requests.h"

#include "base/error.h"
#include "base/macros.h"
#include "plugin/loader/tensor_wire.h"

/* Its key is in its room. */
struct plugin_request {
    struct pooled pooled;
    struct request request;
    struct router_request handle;
};

void plugin_requests_init(dtf_node *node)
{
    node->plugin_requests.item_size = sizeof(struct plugin_request);
}

dtf_code request_decode(struct request *request, dtf_bytes bytes, dtf_error *error)
{
    struct tensor_key key;
    dtf_code code = tensor_key_decode(bytes, &key, error);
    if (code != DTF_OK)
        return code;
    if (key.flags & TENSOR_KEY_FULL_NAME)
        return error_set(error, DTF_UNIMPLEMENTED,
                         "a C node takes TensorFlow's keys only in its RecvTensor and RecvBuf calls");
    if (key.device.size > 0)
        request->receiver = key.device;
    request->step = key.step;
    request->name = key.name;
    request->published_only = key.flags & TENSOR_KEY_PUBLISHED_ONLY;
    request->bytes_only = key.kind == TENSOR_KEY_RECV_BUF;
    request->offset = key.offset;
    request->length = key.length;
    return DTF_OK;
}

static void reply(struct request *request, const dtf_error *error)
{
    dtf_reply answer = {sizeof answer, error, request->metadata, request->payload};
    router_reply(CONTAINER_OF(request, struct plugin_request, request)->handle, &answer);
}

void *plugin_request_arrived(void *context, struct route *from, struct router_request handle, dtf_bytes key)
{
    dtf_node *node = context;
    pthread_mutex_lock(&node->lock);
    struct plugin_request *arrived = pool_take(&node->plugin_requests, key.size);
    pthread_mutex_unlock(&node->lock);
    if (!arrived) {
        static const dtf_error full = {DTF_RESOURCE_EXHAUSTED,
                                       "the node has no room for more pending requests"};
        router_reply(handle, &(dtf_reply){.struct_size = sizeof(dtf_reply), .error = &full});
        return NULL;
    }
    if (key.size > 0)
        key.data = memcpy(arrived->pooled.room, key.data, key.size);
    arrived->handle = handle;
    arrived->request = (struct request){.node = node, .reply = reply, .receiver = bytes_of(route_task(from))};
    dtf_error error;
    if (request_decode(&arrived->request, key, &error) == DTF_OK)
        request_submit(&arrived->request);
    else
        reply(&arrived->request, &error);
    return arrived;
}

void plugin_request_cancelled(void *request_context, const dtf_error *why)
{
    struct plugin_request *arrived = request_context;
    if (arrived)
        request_cancel(&arrived->request, why);
}

void plugin_request_done(void *request_context, const dtf_error *error)
{
    struct plugin_request *arrived = request_context;
    if (!arrived)
        return;
    dtf_node *node = arrived->request.node;
    request_done(&arrived->request, error);
    pthread_mutex_lock(&node->lock);
    pool_return(&node->plugin_requests, &arrived->pooled);
    pthread_mutex_unlock(&node->lock);
}
