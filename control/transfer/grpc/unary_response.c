/* The responses of RecvTensor and RecvBuf, laid out with the payload last, so that it is copied only once. */
#include "base/macros.h"
#include "control/rpc/message.h"
#include "control/transfer/grpc/payloads.h"
#include "control/transfer/varint.h"
#include "host/tensor_wire.h"
#include "worker.pb-c.h"

#define FIRST_DTYPE_OF_OUR_OWN 1000
#define RECV_BUF_EXTRA_TYPE_URL "type.googleapis.com/tensorflow.RecvBufRespExtra"

/* A message, and the field of it that holds the next layer or the payload. That field is left unset. */
struct layer {
    const ProtobufCMessage *message;
    const char *field;
    size_t inner_size;
};

static uint64_t tag_of(const struct layer *layer)
{
    uint32_t number =
        protobuf_c_message_descriptor_get_field_by_name(layer->message->descriptor, layer->field)->id;
    return number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
}

/* The outermost layer is the first. */
static dtf_code wrap(struct layer *layers, size_t count, size_t size, grpc_byte_buffer **response,
                     uint8_t **content, dtf_error *error)
{
    for (size_t i = count; i-- > 0;) {
        layers[i].inner_size = size;
        size += protobuf_c_message_get_packed_size(layers[i].message) + varint_size(tag_of(&layers[i])) +
                varint_size(size);
    }
    void *data;
    *response = message_create(size, &data);
    if (!*response)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the sender is out of memory");
    uint8_t *at = data;
    for (size_t i = 0; i < count; i++) {
        at += protobuf_c_message_pack(layers[i].message, at);
        at = varint_write(varint_write(at, tag_of(&layers[i])), layers[i].inner_size);
    }
    *content = at;
    return DTF_OK;
}

static dtf_code wrap_tensor(const struct request *request, grpc_byte_buffer **packed, uint8_t **content,
                            dtf_error *error)
{
    static const int64_t no_elements[] = {0};
    struct tensor_metadata metadata;
    int64_t sizes[DTF_MAX_RANK];
    dtf_code code = tensor_metadata_decode(request->metadata, &metadata, sizes, error);
    if (code != DTF_OK)
        return code;
    Tensorflow__RecvTensorResponse response = TENSORFLOW__RECV_TENSOR_RESPONSE__INIT;
    response.is_dead = (metadata.flags & TENSOR_METADATA_DEAD) != 0;
    /* TensorFlow builds a tensor even for a dead one, so it needs a dtype, and should have no elements. */
    if (response.is_dead)
        metadata = (struct tensor_metadata){.dtype = DTF_FLOAT32, .rank = 1, .dims = no_elements};
    if (metadata.dtype >= FIRST_DTYPE_OF_OUR_OWN)
        return error_set(error, DTF_UNIMPLEMENTED, "TensorFlow has no dtype for \"%.*s\"",
                         NAME_ARGS(request->name));
    Tensorflow__Dim dims[DTF_MAX_RANK];
    Tensorflow__Dim *dim_list[DTF_MAX_RANK];
    for (uint32_t i = 0; i < metadata.rank; i++) {
        tensorflow__dim__init(&dims[i]);
        dims[i].size = metadata.dims[i];
        dim_list[i] = &dims[i];
    }
    Tensorflow__TensorShapeProto shape = TENSORFLOW__TENSOR_SHAPE_PROTO__INIT;
    shape.n_dim = metadata.rank;
    shape.dim = dim_list;
    Tensorflow__TensorProto tensor = TENSORFLOW__TENSOR_PROTO__INIT;
    tensor.dtype = (int32_t)metadata.dtype;
    tensor.tensor_shape = &shape;
    struct layer layers[] = {{&response.base, "tensor", 0}, {&tensor.base, "tensor_content", 0}};
    return wrap(layers, COUNT_OF(layers), (size_t)request->payload.size, packed, content, error);
}

static dtf_code wrap_buffer(const struct request *request, grpc_byte_buffer **packed, uint8_t **content,
                            dtf_error *error)
{
    Tensorflow__RecvBufResponse response = TENSORFLOW__RECV_BUF_RESPONSE__INIT;
    response.num_bytes = (int64_t)request->payload.size;
    Tensorflow__Any options = TENSORFLOW__ANY__INIT;
    options.type_url = message_text(RECV_BUF_EXTRA_TYPE_URL);
    Tensorflow__RecvBufRespExtra extra = TENSORFLOW__RECV_BUF_RESP_EXTRA__INIT;
    struct layer layers[] = {{&response.base, "transport_options", 0},
                             {&options.base, "value", 0},
                             {&extra.base, "tensor_content", 0}};
    return wrap(layers, COUNT_OF(layers), (size_t)request->payload.size, packed, content, error);
}

dtf_code response_create(const struct request *request, grpc_byte_buffer **response, uint8_t **content,
                         dtf_error *error)
{
    return request->bytes_only ? wrap_buffer(request, response, content, error)
                               : wrap_tensor(request, response, content, error);
}
