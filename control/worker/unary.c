#include "control/worker/unary.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/fallback/fallback.h"
#include "control/handshake.h"
#include "control/rpc/message.h"
#include "control/transfer/plugin_requests.h"
#include "control/worker/device.h"
#include "plugin/loader/tensor_wire.h"
#include "worker.pb-c.h"

#include <dtf/transfer.h>

#include <inttypes.h>
#include <stdlib.h>

/* Protobuf's limit of 2 GiB, less room for the other fields. */
#define MAX_UNARY_PAYLOAD (2 * GIB - 64 * KIB)
#define FIRST_DTYPE_OF_OUR_OWN 1000
#define RECV_BUF_EXTRA_TYPE_URL "type.googleapis.com/tensorflow.RecvBufRespExtra"

struct unary {
    struct request request;
    struct server_call *call;
    uint64_t buffer_size; /* RecvBuf's. */
    bool responded;
    char receiver[CONFIG_TASK_SIZE];
    char name[];
};

static const dtf_error gone = {DTF_CANCELLED, "the receiver has gone"};
static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the sender is out of memory"};

static dtf_code pack_tensor(const struct request *request, ProtobufCBinaryData content,
                            grpc_byte_buffer **packed, dtf_error *error)
{
    struct tensor_metadata metadata;
    int64_t sizes[DTF_MAX_RANK];
    dtf_code code = tensor_metadata_decode(request->metadata, &metadata, sizes, error);
    if (code != DTF_OK)
        return code;
    if (metadata.dtype >= FIRST_DTYPE_OF_OUR_OWN)
        return error_set(error, DTF_UNIMPLEMENTED, "TensorFlow has no dtype for \"%.*s\"",
                         NAME_ARGS(request->name));
    Tensorflow__Dim dims[DTF_MAX_RANK];
    Tensorflow__Dim *dim_list[DTF_MAX_RANK];
    for (uint32_t i = 0; i < metadata.rank; i++) {
        tensorflow__dim__init(&dims[i]);
        dims[i].size = sizes[i];
        dim_list[i] = &dims[i];
    }
    Tensorflow__TensorShapeProto shape = TENSORFLOW__TENSOR_SHAPE_PROTO__INIT;
    shape.n_dim = metadata.rank;
    shape.dim = dim_list;
    Tensorflow__TensorProto tensor = TENSORFLOW__TENSOR_PROTO__INIT;
    tensor.dtype = (int32_t)metadata.dtype;
    tensor.tensor_shape = &shape;
    tensor.tensor_content = content;
    Tensorflow__RecvTensorResponse response = TENSORFLOW__RECV_TENSOR_RESPONSE__INIT;
    response.tensor = &tensor;
    response.is_dead = (metadata.flags & TENSOR_METADATA_DEAD) != 0;
    *packed = message_pack(&response.base);
    return *packed ? DTF_OK : error_copy(error, &no_memory);
}

static dtf_code pack_buffer(ProtobufCBinaryData content, grpc_byte_buffer **packed, dtf_error *error)
{
    Tensorflow__RecvBufRespExtra extra = TENSORFLOW__RECV_BUF_RESP_EXTRA__INIT;
    extra.n_tensor_content = 1;
    extra.tensor_content = &content;
    uint8_t *value = malloc(protobuf_c_message_get_packed_size(&extra.base));
    if (!value)
        return error_copy(error, &no_memory);
    Tensorflow__Any options = TENSORFLOW__ANY__INIT;
    options.type_url = message_text(RECV_BUF_EXTRA_TYPE_URL);
    options.value = message_bytes(value, protobuf_c_message_pack(&extra.base, value));
    Tensorflow__RecvBufResponse response = TENSORFLOW__RECV_BUF_RESPONSE__INIT;
    response.num_bytes = (int64_t)content.len;
    response.transport_options = &options;
    *packed = message_pack(&response.base);
    free(value);
    return *packed ? DTF_OK : error_copy(error, &no_memory);
}

static dtf_code pack_response(const struct unary *unary, grpc_byte_buffer **packed, dtf_error *error)
{
    const struct request *request = &unary->request;
    uint64_t size = request->payload.size;
    if (request->bytes_only && size != unary->buffer_size)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "\"%.*s\" has %" PRIu64 " bytes, but the buffer has %" PRIu64,
                         NAME_ARGS(request->name), size, unary->buffer_size);
    if (size > MAX_UNARY_PAYLOAD)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "\"%.*s\" has %" PRIu64 " bytes, more than one gRPC message holds",
                         NAME_ARGS(request->name), size);
    ProtobufCBinaryData content = message_bytes(request->payload.data, (size_t)size);
    uint8_t *copy = NULL;
    dtf_code code = DTF_OK;
    if (request->payload.kind == DTF_MEMORY_FILE) {
        content.data = copy = malloc(MAX(content.len, 1));
        code = copy ? request_read(request, 0, copy, content.len, error) : error_copy(error, &no_memory);
    }
    if (code == DTF_OK)
        code = request->bytes_only ? pack_buffer(content, packed, error)
                                   : pack_tensor(request, content, packed, error);
    free(copy);
    return code;
}

static void on_reply(struct request *request, const dtf_error *refusal)
{
    struct unary *unary = CONTAINER_OF(request, struct unary, request);
    grpc_byte_buffer *response = NULL;
    dtf_error error;
    if (refusal || pack_response(unary, &response, &error) != DTF_OK) {
        server_call_finish(unary->call, refusal ? refusal : &error);
        return;
    }
    unary->responded = true;
    server_call_write(unary->call, response);
}

static void on_written(void *context, bool ok)
{
    struct unary *unary = context;
    if (ok)
        router_count_grpc(unary->request.node->router, unary->receiver, true, unary->request.payload.size, 1);
    unary->responded = ok;
    server_call_finish(unary->call, ok ? NULL : &gone);
}

static void on_cancelled(void *context)
{
    struct unary *unary = context;
    request_cancel(&unary->request, &gone);
}

static void on_closed(void *context, bool delivered)
{
    static const dtf_error unknown = {DTF_UNAVAILABLE, "the receiver's call ended just as it was answered"};
    struct unary *unary = context;
    if (unary->responded)
        request_done(&unary->request, delivered ? NULL : &unknown);
    else
        request_done(&unary->request, &gone);
    free(unary);
}

/* `destination` and `buffer_size` are RecvBuf's. */
static dtf_code submit(dtf_node *node, struct server_call *call, const struct tensor_key *key,
                       dtf_bytes destination, uint64_t buffer_size, dtf_error *error)
{
    static const struct server_events events = {
        .on_written = on_written, .on_cancelled = on_cancelled, .on_closed = on_closed};
    struct request request = {.node = node, .reply = on_reply};
    char receiver[CONFIG_TASK_SIZE];
    dtf_code code;
    if ((code = request_from_key(&request, key, &destination, error)) != DTF_OK ||
        (code = device_task(destination, receiver, error)) != DTF_OK ||
        (code = fallback_check_allowed(node, error)) != DTF_OK)
        return code;
    if (request.name.size == 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "the buffer's key is empty");
    struct unary *unary = malloc(sizeof *unary + request.name.size);
    if (!unary)
        return error_copy(error, &no_memory);
    *unary = (struct unary){.request = request, .call = call, .buffer_size = buffer_size};
    unary->request.receiver = bytes_of(memcpy(unary->receiver, receiver, sizeof receiver));
    unary->request.name.data = memcpy(unary->name, request.name.data, request.name.size);
    server_call_watch(call, &events, unary);
    request_submit(&unary->request);
    return DTF_OK;
}

static dtf_bytes field(ProtobufCBinaryData bytes)
{
    return (dtf_bytes){bytes.data, bytes.len};
}

void unary_serve_recv_tensor(void *context, struct server_call *call, void *message)
{
    const Tensorflow__RecvTensorRequest *request = message;
    if (message_text_is(request->rendezvous_key, HANDSHAKE_KEY)) {
        handshake_serve(context, call, request->transport_options);
        return;
    }
    struct tensor_key key = {.kind = TENSOR_KEY_RECV_TENSOR,
                             .flags = TENSOR_KEY_FULL_NAME,
                             .step = request->step_id,
                             .request_id = request->request_id,
                             .name = field(request->rendezvous_key)};
    dtf_error error;
    if (submit(context, call, &key, (dtf_bytes){0}, 0, &error) != DTF_OK)
        server_call_finish(call, &error);
}

void unary_serve_recv_buf(void *context, struct server_call *call, void *message)
{
    const Tensorflow__RecvBufRequest *request = message;
    struct tensor_key key = {.kind = TENSOR_KEY_RECV_BUF,
                             .flags = TENSOR_KEY_FULL_NAME,
                             .step = request->step_id,
                             .request_id = request->request_id,
                             .incarnation = request->src_incarnation,
                             .device = field(request->src_device),
                             .name = field(request->buf_rendezvous_key)};
    dtf_error error;
    if (submit(context, call, &key, field(request->dst_device), (uint64_t)request->num_bytes, &error) !=
        DTF_OK)
        server_call_finish(call, &error);
}
