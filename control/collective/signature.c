#include "control/collective/signature.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/macros.h"
#include "control/transfer/tensor.h"

#include <inttypes.h>
#include <stdio.h>

#define VALUE_SIZE 200
#define DIMENSION_SIZE sizeof ", -9223372036854775808, ...]"

enum aspect {
    ASPECT_OPERATION,
    ASPECT_REDUCTION,
    ASPECT_ROOT,
    ASPECT_DTYPE,
    ASPECT_SHAPE,
    ASPECT_NONE
};

static const char *const aspects[] = {"operation", "reduction", "root", "dtype", "shape"};
static const char *const operations[] = {"all-reduce", "broadcast"};
static const char *const reductions[] = {"sum", "min", "max"};

const char *signature_operation(const struct signature *signature)
{
    return operations[signature->type == COLLECTIVE_BROADCAST];
}

dtf_code signature_refuse_reduction(dtf_reduction reduction, dtf_dtype dtype, dtf_error *error)
{
    static const char *const verbs[] = {"sum", "take the min of", "take the max of"};
    if ((unsigned)reduction >= COUNT_OF(verbs))
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the reduction is none of DTF_REDUCE_SUM, _MIN and _MAX");
    return error_set(error, DTF_INVALID_ARGUMENT,
                     "all-reduce can't %s %s; use bfloat16, float16, float32, float64, int32 or int64",
                     verbs[reduction], dtype_name(dtype));
}

uint64_t signature_hash(const struct signature *signature, uint64_t seed)
{
    uint64_t hash = hash_word(seed, (uint64_t)signature->type << 32 | signature->reduction);
    hash = hash_word(hash, (uint64_t)signature->root << 32 | signature->dtype);
    hash = hash_word(hash, signature->rank);
    for (uint32_t i = 0; i < signature->rank; i++)
        hash = hash_word(hash, (uint64_t)signature->shape[i]);
    return hash;
}

static enum aspect first_difference(const struct signature *a, const struct signature *b)
{
    if (a->type != b->type)
        return ASPECT_OPERATION;
    if (a->reduction != b->reduction)
        return ASPECT_REDUCTION;
    if (a->root != b->root)
        return ASPECT_ROOT;
    if (a->dtype != b->dtype)
        return ASPECT_DTYPE;
    if (a->rank != b->rank || (a->rank > 0 && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) != 0))
        return ASPECT_SHAPE;
    return ASPECT_NONE;
}

static void describe_name(const char *const *names, size_t count, unsigned value, char *text)
{
    if (value < count && names[value])
        snprintf(text, VALUE_SIZE, "%s", names[value]);
    else
        snprintf(text, VALUE_SIZE, "number %u", value);
}

static void describe_shape(const struct signature *signature, char *text)
{
    size_t length = (size_t)snprintf(text, VALUE_SIZE, "[");
    uint32_t i = 0;
    for (; i < signature->rank && length + DIMENSION_SIZE <= VALUE_SIZE; i++)
        length += (size_t)snprintf(text + length, VALUE_SIZE - length, "%s%" PRId64, i > 0 ? ", " : "",
                                   signature->shape[i]);
    snprintf(text + length, VALUE_SIZE - length, "%s]", i < signature->rank ? ", ..." : "");
}

static void describe(const struct signature *signature, enum aspect aspect, char *text)
{
    if (aspect == ASPECT_OPERATION)
        describe_name(operations, COUNT_OF(operations), signature->type, text);
    else if (aspect == ASPECT_REDUCTION)
        describe_name(reductions, COUNT_OF(reductions), signature->reduction, text);
    else if (aspect == ASPECT_ROOT)
        snprintf(text, VALUE_SIZE, "rank %u", signature->root);
    else if (aspect == ASPECT_DTYPE)
        snprintf(text, VALUE_SIZE, "%s", dtype_name(signature->dtype));
    else
        describe_shape(signature, text);
}

dtf_code signature_compare(const struct signature *first, const char *first_task,
                           const struct signature *second, const char *second_task, dtf_error *error)
{
    enum aspect aspect = first_difference(first, second);
    if (aspect == ASPECT_NONE)
        return DTF_OK;
    char values[2][VALUE_SIZE];
    describe(first, aspect, values[0]);
    describe(second, aspect, values[1]);
    return error_set(error, DTF_INVALID_ARGUMENT, "the members disagree on the %s: %s has %s, and %s has %s",
                     aspects[aspect], first_task, values[0], second_task, values[1]);
}
