/* A dtf_operation is the id of an item in a pool, and its kind in bits that the id leaves clear. */
#ifndef DTF_CONTROL_OPERATION_H
#define DTF_CONTROL_OPERATION_H

#include "base/pool.h"

#include <dtf/transfer.h>

#define OPERATION_KIND_SHIFT 28
#define OPERATION_KIND_MASK (UINT64_C(0xf) << OPERATION_KIND_SHIFT)

enum operation_kind {
    OPERATION_RECEIVE,
    OPERATION_SEND,
    OPERATION_CALL,
    OPERATION_COLLECTIVE
};

static inline dtf_operation operation_name(enum operation_kind kind, const struct pooled *item)
{
    return pooled_id(item) | (uint64_t)kind << OPERATION_KIND_SHIFT;
}

#endif
