/* The tensors that dtf_recv_tensor gives, until dtf_tensor_free. */
#include "base/fork.h"
#include "base/macros.h"
#include "control/memory/arena.h"
#include "control/transfer/receive.h"
#include "control/transfer/tensor.h"

#include <inttypes.h>

HOT_PATH void dtf_tensor_free(dtf_tensor *tensor)
{
    if (fork_is_child || !tensor)
        return;
    struct received *received = CONTAINER_OF(tensor, struct received, tensor);
    struct transfer *transfer = received->transfer;
    arena_free(transfer->arena, tensor->data);
    pthread_mutex_lock(&transfer->lock);
    pool_return(&transfer->tensors, &received->pooled);
    pthread_mutex_unlock(&transfer->lock);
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
        return error_no_memory(error);

    dtf_tensor *tensor = &received->tensor;
    tensor->dtype = (dtf_dtype)fields.dtype;
    tensor->rank = fields.rank;
    tensor->dead = fields.flags & TENSOR_METADATA_DEAD;
    tensor->shape = memcpy(received->pooled.room, dims, fields.rank * sizeof dims[0]);
    tensor->size = (size_t)size;
    uint64_t whole = 0;
    if (!tensor->dead && (code = tensor_implied_size(tensor, &whole, error)) != DTF_OK)
        return code;
    bool fits = range > 0 ? size == range && range <= whole : size == whole;
    if (strings && !tensor->dead)
        fits = range > 0 ? size == range : size >= whole;
    if (size != tensor->size || !fits)
        return error_set(error, DTF_INTERNAL, "the reply has %" PRIu64 " bytes, which doesn't fit its shape",
                         size);
    return DTF_OK;
}
