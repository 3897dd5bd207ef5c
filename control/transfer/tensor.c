#include "control/transfer/tensor.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/sized.h"
#include "control/transfer/string_tensor.h"

#include <dtf/transfer.h>

#include <inttypes.h>

static const struct {
    dtf_dtype dtype;
    const char *name;
} names[] = {{DTF_FLOAT32, "float32"},
             {DTF_FLOAT64, "float64"},
             {DTF_FLOAT16, "float16"},
             {DTF_BFLOAT16, "bfloat16"},
             {DTF_INT8, "int8"},
             {DTF_INT16, "int16"},
             {DTF_INT32, "int32"},
             {DTF_INT64, "int64"},
             {DTF_UINT8, "uint8"},
             {DTF_UINT16, "uint16"},
             {DTF_UINT32, "uint32"},
             {DTF_UINT64, "uint64"},
             {DTF_BOOL, "bool"},
             {DTF_STRING, "string"},
             {DTF_COMPLEX64, "complex64"},
             {DTF_COMPLEX128, "complex128"},
             {DTF_FLOAT8_E5M2, "float8_e5m2"},
             {DTF_FLOAT8_E4M3FN, "float8_e4m3fn"},
             {DTF_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz"},
             {DTF_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz"},
             {DTF_FLOAT8_E8M0, "float8_e8m0"},
             {DTF_FLOAT6_E2M3, "float6_e2m3"},
             {DTF_FLOAT6_E3M2, "float6_e3m2"},
             {DTF_FLOAT4_E2M1, "float4_e2m1"}};

const char *dtype_name(dtf_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].dtype == dtype)
            return names[i].name;
    return "an unknown dtype";
}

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

dtf_code name_check(const char *name, dtf_bytes *checked, dtf_error *error)
{
    if (!name)
        return error_set(error, DTF_INVALID_ARGUMENT, "the name is NULL");
    *checked = (dtf_bytes){name, strnlen(name, DTF_MAX_NAME + 1)};
    if (checked->size > DTF_MAX_NAME)
        return error_set(error, DTF_INVALID_ARGUMENT, "the name is longer than %d bytes", DTF_MAX_NAME);
    return DTF_OK;
}

dtf_code tensor_implied_size(const dtf_tensor *tensor, uint64_t *size, dtf_error *error)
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
        return error_set(error, DTF_INVALID_ARGUMENT,
                         theirs ? "struct_size is missing from the tensor; set it to sizeof(dtf_tensor)"
                                : "the tensor is NULL");
    sized_read(tensor, sizeof *tensor, theirs);
    if (tensor->rank > DTF_MAX_RANK)
        return error_set(error, DTF_INVALID_ARGUMENT, "the rank is %u, above the limit of %d", tensor->rank,
                         DTF_MAX_RANK);
    if (tensor->rank > 0 && !tensor->shape)
        return error_set(error, DTF_INVALID_ARGUMENT, "the rank is %u, but the shape is NULL", tensor->rank);
    uint64_t size = 0;
    bool typeless = tensor->dead && tensor->dtype == DTF_DTYPE_INVALID && tensor->rank == 0;
    dtf_code code = typeless ? DTF_OK : tensor_implied_size(tensor, &size, error);
    if (code != DTF_OK)
        return code;
    if (tensor->dead)
        tensor->size = 0;
    else if (tensor->dtype != DTF_STRING && tensor->size != size)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the size is %zu bytes, but that shape of %s makes %" PRIu64, tensor->size,
                         dtype_name(tensor->dtype), size);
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
