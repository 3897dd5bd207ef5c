/* Requests that arrive through a plugin, and the keys of all requests. */
#include "base/macros.h"
#include "control/peers/device.h"
#include "control/transfer/rendezvous.h"

#include <dtf/transfer.h>

/* The key is copied to `pooled.room`. */
struct plugin_request {
    struct pooled pooled;
    struct request request;
    struct router_request handle;
};

OUT_OF_LINE static dtf_code read_full_name(struct request *request, const struct tensor_key *key,
                                           dtf_bytes *destination, dtf_error *error)
{
    struct rendezvous_key full = {.source = key->device, .incarnation = key->incarnation, .name = key->name};
    dtf_code code = request->bytes_only ? DTF_OK : rendezvous_key_parse(key->name, &full, error);
    if (code != DTF_OK || (code = device_check_name(request->transfer->self, full.source, error)) != DTF_OK)
        return code;
    request->name = full.name;
    request->frame = full.frame;
    request->iteration = full.iteration;
    if (destination && !request->bytes_only)
        *destination = full.destination;
    return device_check_incarnation(request->transfer->self, full.incarnation, error);
}

dtf_code request_from_key(struct request *request, const struct tensor_key *key, dtf_bytes *destination,
                          dtf_error *error)
{
    request->step = key->step;
    request->name = key->name;
    request->frame = key->frame;
    request->iteration = key->iteration;
    request->id = key->request_id;
    request->published_only = key->flags & TENSOR_KEY_PUBLISHED_ONLY;
    request->bytes_only = key->kind == TENSOR_KEY_RECV_BUF;
    request->from_tensorflow = key->flags & TENSOR_KEY_FULL_NAME;
    request->offset = key->offset;
    request->length = key->length;
    dtf_code code = request->from_tensorflow
                        ? read_full_name(request, key, destination, error)
                        : device_check_incarnation(request->transfer->self, key->incarnation, error);
    if (code == DTF_OK && request->name.size > DTF_MAX_NAME)
        return error_set(error, DTF_INVALID_ARGUMENT, "the name is longer than %d bytes", DTF_MAX_NAME);
    return code;
}

dtf_code request_decode(struct request *request, dtf_bytes bytes, dtf_error *error)
{
    struct tensor_key key;
    dtf_code code = tensor_key_decode(bytes, &key, error);
    return code == DTF_OK ? request_from_key(request, &key, NULL, error) : code;
}

static void reply(struct request *request, const dtf_error *error)
{
    struct router_request handle = CONTAINER_OF(request, struct plugin_request, request)->handle;
    if (error) {
        router_reply(handle, &(dtf_reply){.struct_size = sizeof(dtf_reply), .error = error});
        return;
    }
    dtf_reply answer = {sizeof answer, NULL, request->metadata, request->payload};
    /* The adapter takes a buffer as a vector of bytes. */
    uint8_t vector[TENSOR_METADATA_SIZE(1)];
    if (request->from_tensorflow && request->bytes_only) {
        struct tensor_metadata fields = {DTF_UINT8, 0, 1, &(int64_t){(int64_t)request->payload.size}};
        answer.metadata = (dtf_bytes){vector, tensor_metadata_encode(&fields, vector, sizeof vector)};
    }
    router_reply(handle, &answer);
}

/* With the lock held. */
static enum request_fate enter(struct transfer *transfer, struct plugin_request *arrived,
                               struct router_request handle, dtf_bytes key, dtf_error *error)
{
    struct request *request = &arrived->request;
    if (key.size > 0)
        key.data = memcpy(arrived->pooled.room, key.data, key.size);
    arrived->handle = handle;
    request_reset(request);
    request->transfer = transfer;
    request->reply = reply;
    request->receiver = bytes_of(handle.caller);
    return request_decode(request, key, error) == DTF_OK ? request_enter(request, error) : REQUEST_REFUSED;
}

HOT_PATH void *plugin_request_arrived(void *context, struct route *from, struct router_request handle,
                                      dtf_bytes key)
{
    (void)from;
    struct transfer *transfer = parts_of(context)->transfer;
    dtf_error error;
    pthread_mutex_lock(&transfer->lock);
    struct plugin_request *arrived = pool_take(&transfer->plugin_requests, sizeof *arrived, key.size);
    enum request_fate fate = arrived ? enter(transfer, arrived, handle, key, &error) : REQUEST_REFUSED;
    pthread_mutex_unlock(&transfer->lock);
    if (!arrived) {
        static const dtf_error full = {DTF_RESOURCE_EXHAUSTED,
                                       "the node has no room for more pending requests"};
        router_reply(handle, &(dtf_reply){.struct_size = sizeof(dtf_reply), .error = &full});
        return NULL;
    }
    request_proceed(&arrived->request, fate, &error);
    return arrived;
}

void plugin_request_cancelled(void *request_context, const dtf_error *why)
{
    struct plugin_request *arrived = request_context;
    if (arrived)
        request_cancel(&arrived->request, why);
}

HOT_PATH void plugin_request_done(void *request_context, const dtf_error *error)
{
    struct plugin_request *arrived = request_context;
    if (!arrived)
        return;
    struct transfer *transfer = arrived->request.transfer;
    request_done(&arrived->request, error);
    pthread_mutex_lock(&transfer->lock);
    pool_return(&transfer->plugin_requests, &arrived->pooled);
    pthread_mutex_unlock(&transfer->lock);
}
