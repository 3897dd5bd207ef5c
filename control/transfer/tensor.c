#include "control/transfer/tensor.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/sized.h"
#include "control/memory/arena.h"
#include "control/transfer/string_tensor.h"

#include <dtf/transfer.h>

#include <inttypes.h>

unsigned dtf_dtype_bits(dtf_dtype dtype)
{
    switch (dtype) {
    case DTF_FLOAT4_E2M1:
        return 4;
    case DTF_FLOAT6_E2M3:
    case DTF_FLOAT6_E3M2:
        return 6;
    case DTF_BOOL:
    case DTF_INT8:
    case DTF_UINT8:
    case DTF_FLOAT8_E5M2:
    case DTF_FLOAT8_E4M3FN:
    case DTF_FLOAT8_E4M3FNUZ:
    case DTF_FLOAT8_E5M2FNUZ:
    case DTF_FLOAT8_E8M0:
        return 8;
    case DTF_INT16:
    case DTF_UINT16:
    case DTF_FLOAT16:
    case DTF_BFLOAT16:
        return 16;
    case DTF_INT32:
    case DTF_UINT32:
    case DTF_FLOAT32:
        return 32;
    case DTF_INT64:
    case DTF_UINT64:
    case DTF_FLOAT64:
    case DTF_COMPLEX64:
        return 64;
    case DTF_COMPLEX128:
        return 128;
    case DTF_STRING:
    case DTF_DTYPE_INVALID:
        break;
    }
    return 0;
}

void tensors_init(dtf_node *node)
{
    node->tensors.item_size = sizeof(struct received);
}

void dtf_tensor_free(dtf_tensor *tensor)
{
    if (fork_is_child)
        return;
    if (!tensor)
        return;
    struct received *received = CONTAINER_OF(tensor, struct received, tensor);
    dtf_node *node = received->node;
    arena_free(node->arena, tensor->data);
    pthread_mutex_lock(&node->lock);
    pool_return(&node->tensors, &received->pooled);
    pthread_mutex_unlock(&node->lock);
}

dtf_code name_check(const char *name, dtf_bytes *checked, dtf_error *error)
{
    if (!name)
        return error_set(error, DTF_INVALID_ARGUMENT, "the name is NULL");
    *checked = (dtf_bytes){name, strnlen(name, DTF_MAX_NAME + 1)};
    if (checked->size > DTF_MAX_NAME)
        return error_set(error, DTF_INVALID_ARGUMENT, "the name is longer than %d bytes", DTF_MAX_NAME);
    return DTF_OK;
}

/* For strings it is the least, as each takes a byte for its length. */
static dtf_code implied_size(const dtf_tensor *tensor, uint64_t *size, dtf_error *error)
{
    uint64_t bits = tensor->dtype == DTF_STRING ? 8 : dtf_dtype_bits(tensor->dtype);
    if (bits == 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "%d is not a dtype that a C node knows", tensor->dtype);
    bool overflow = false;
    bool empty = false;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] < 0)
            return error_set(error, DTF_INVALID_ARGUMENT, "dimension %u of the shape is negative", i);
        overflow |= __builtin_mul_overflow(bits, (uint64_t)tensor->shape[i], &bits);
        empty |= tensor->shape[i] == 0;
    }
    if (overflow && !empty)
        return error_set(error, DTF_INVALID_ARGUMENT, "the shape has too many elements");
    *size = bits / 8 + (bits % 8 != 0);
    return DTF_OK;
}

dtf_code tensor_check(const dtf_tensor *theirs, bool needs_data, dtf_tensor *tensor, dtf_error *error)
{
    if (!theirs || theirs->struct_size == 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "the tensor is NULL, or its struct_size is not set");
    sized_read(tensor, sizeof *tensor, theirs);
    if (tensor->rank > DTF_MAX_RANK)
        return error_set(error, DTF_INVALID_ARGUMENT, "the rank is %u, above the limit of %d", tensor->rank,
                         DTF_MAX_RANK);
    if (tensor->rank > 0 && !tensor->shape)
        return error_set(error, DTF_INVALID_ARGUMENT, "the rank is %u, but the shape is NULL", tensor->rank);
    uint64_t size = 0;
    bool typeless = tensor->dead && tensor->dtype == DTF_DTYPE_INVALID && tensor->rank == 0;
    dtf_code code = typeless ? DTF_OK : implied_size(tensor, &size, error);
    if (code != DTF_OK)
        return code;
    if (tensor->dead)
        tensor->size = 0;
    else if (tensor->dtype != DTF_STRING && tensor->size != size)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the size is %zu bytes, but dtype and shape make %" PRIu64, tensor->size, size);
    if (needs_data && tensor->size > 0 && !tensor->data)
        return error_set(error, DTF_INVALID_ARGUMENT, "the data is NULL");
    if (tensor->dead || tensor->dtype != DTF_STRING)
        return DTF_OK;
    if (!needs_data)
        return error_set(error, DTF_INVALID_ARGUMENT, "a tensor of strings must be in memory");
    if (!strings_are_whole(tensor))
        return error_set(
            error, DTF_INVALID_ARGUMENT,
            "the data is not the strings that the shape calls for; write it with dtf_strings_pack");
    return DTF_OK;
}

dtf_bytes tensor_describe(const dtf_tensor *tensor, void *metadata)
{
    unsigned encoding = tensor->dtype == DTF_STRING ? TENSOR_METADATA_PROTO : 0;
    struct tensor_metadata fields = {(uint32_t)tensor->dtype, tensor->dead ? TENSOR_METADATA_DEAD : encoding,
                                     tensor->rank, tensor->shape};
    return (dtf_bytes){metadata,
                       tensor_metadata_encode(&fields, metadata, TENSOR_METADATA_SIZE(tensor->rank))};
}

dtf_code received_describe(struct received *received, dtf_bytes metadata, uint64_t size, uint64_t range,
                           dtf_error *error)
{
    struct tensor_metadata fields;
    int64_t dims[DTF_MAX_RANK];
    dtf_code code = tensor_metadata_decode(metadata, &fields, dims, error);
    if (code != DTF_OK)
        return code;
    /* TENSOR_METADATA_PROTO needs no look: for every dtype that is known here, it changes no byte. */
    bool strings = fields.dtype == DTF_STRING;
    if (!(fields.flags & TENSOR_METADATA_DEAD) && !strings && dtf_dtype_bits((dtf_dtype)fields.dtype) == 0)
        return error_set(error, DTF_UNIMPLEMENTED,
                         "the tensor has TensorFlow's dtype %" PRIu32
                         ", which a C node lacks; cast it to numbers or strings before it is sent",
                         fields.dtype);
    if (!pooled_reserve(&received->pooled, fields.rank * sizeof dims[0]))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");

    dtf_tensor *tensor = &received->tensor;
    tensor->dtype = (dtf_dtype)fields.dtype;
    tensor->rank = fields.rank;
    tensor->dead = fields.flags & TENSOR_METADATA_DEAD;
    tensor->shape = memcpy(received->pooled.room, dims, fields.rank * sizeof dims[0]);
    tensor->size = (size_t)size;
    uint64_t whole = 0;
    if (!tensor->dead && (code = implied_size(tensor, &whole, error)) != DTF_OK)
        return code;
    bool fits = range > 0 ? size == range && range <= whole : size == whole;
    if (strings && !tensor->dead)
        fits = range > 0 ? size == range : size >= whole;
    if (size != tensor->size || !fits)
        return error_set(error, DTF_INTERNAL, "the reply has %" PRIu64 " bytes, which doesn't fit its shape",
                         size);
    return DTF_OK;
}
