#include "control/models/box.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/macros.h"
#include "control/transfer/tensor.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

_Static_assert(DTF_MAX_SHARD_RANK <= LATTICE_MAX_RANK + 1, "a box must fit a lattice");

static bool can_be_cut(const dtf_tensor *tensor)
{
    unsigned bits = dtf_dtype_bits(tensor->dtype);
    return tensor->rank <= DTF_MAX_SHARD_RANK && tensor->dtype != DTF_STRING && bits > 0 &&
           bits % CHAR_BIT == 0;
}

static dtf_code place_shard(const dtf_tensor *tensor, const dtf_shard *shard, struct placed *placed,
                            dtf_error *error)
{
    int64_t size = (int64_t)placed->element_size;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        if (shard->shape[i] < 0 || __builtin_mul_overflow(size, shard->shape[i], &size))
            return error_set(error, DTF_INVALID_ARGUMENT, "the shape of its whole is impossible");
        if (tensor->size == 0)
            continue;
        if (shard->offset[i] < 0 || shard->offset[i] > shard->shape[i] - tensor->shape[i])
            return error_set(error, DTF_INVALID_ARGUMENT,
                             "in dimension %u, its %" PRId64 " elements at offset %" PRId64
                             " lie outside the whole, which has %" PRId64,
                             i, tensor->shape[i], shard->offset[i], shard->shape[i]);
        placed->box.low[i] = shard->offset[i];
        placed->box.high[i] = shard->offset[i] + tensor->shape[i];
    }
    placed->whole.size = (size_t)size;
    return DTF_OK;
}

dtf_code place_tensor(const dtf_tensor *tensor, const dtf_shard *shard, int64_t dims[DTF_MAX_RANK],
                      struct placed *placed, dtf_error *error)
{
    bool has_shard = shard && shard->shape && tensor->rank > 0;
    if (has_shard && !shard->offset)
        return error_set(error, DTF_INVALID_ARGUMENT, "its shard's offset is NULL");
    *placed = (struct placed){.whole = *tensor, .element_size = tensor->size, .is_whole = true};
    placed->whole.data = NULL;
    placed->whole.shape = dims;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        placed->is_whole &= !has_shard || (shard->shape[i] == tensor->shape[i] && shard->offset[i] == 0);
        dims[i] = has_shard ? shard->shape[i] : tensor->shape[i];
    }
    if (!can_be_cut(tensor))
        return placed->is_whole
                   ? DTF_OK
                   : error_set(error, DTF_INVALID_ARGUMENT,
                               "a shard must have elements of whole bytes, and at most %d dimensions",
                               DTF_MAX_SHARD_RANK);
    placed->rank = tensor->rank;
    placed->element_size = dtf_dtype_bits(tensor->dtype) / CHAR_BIT;
    if (has_shard && !placed->is_whole)
        return place_shard(tensor, shard, placed, error);
    for (uint32_t i = 0; i < tensor->rank; i++)
        placed->box.high[i] = dims[i];
    return DTF_OK;
}

dtf_code place_item(const struct manifest_item *item, int64_t dims[DTF_MAX_RANK], struct placed *placed,
                    dtf_error *error)
{
    struct tensor_metadata fields = {0};
    int64_t own[DTF_MAX_RANK], offset[DTF_MAX_SHARD_RANK], shape[DTF_MAX_SHARD_RANK];
    dtf_code code = tensor_metadata_decode(item->metadata, &fields, own, NULL);
    dtf_tensor tensor = {.struct_size = sizeof tensor,
                         .dtype = (dtf_dtype)fields.dtype,
                         .rank = fields.rank,
                         .shape = own,
                         .size = (size_t)item->size};
    uint64_t size;
    bool is_shard = manifest_is_shard(item);
    if (code != DTF_OK || tensor_implied_size(&tensor, &size, NULL) != DTF_OK ||
        (tensor.dtype == DTF_STRING ? item->size < size : item->size != size) ||
        (is_shard && (item->mode > BOX_MAX_PLACE_SIZE || item->mode != 2 * sizeof *shape * tensor.rank)))
        return error_set(error, DTF_DATA_LOSS, "bad manifest: the size of \"%.200s\" doesn't fit its shape",
                         item->name);
    const uint8_t *at = (const uint8_t *)item->metadata.data + item->metadata.size;
    for (uint32_t i = 0; is_shard && i < tensor.rank; i++) {
        offset[i] = (int64_t)load_u64(&at);
        shape[i] = (int64_t)load_u64(&at);
    }
    if (place_tensor(&tensor, is_shard ? &(dtf_shard){offset, shape} : NULL, dims, placed, NULL) != DTF_OK)
        return error_set(error, DTF_DATA_LOSS, "bad manifest: the shard of \"%.200s\" lies outside its whole",
                         item->name);
    return DTF_OK;
}

uint16_t place_encode(const struct placed *placed, uint8_t *at)
{
    const uint8_t *start = at;
    for (uint32_t i = 0; !placed->is_whole && i < placed->rank; i++) {
        store_u64(&at, (uint64_t)placed->box.low[i]);
        store_u64(&at, (uint64_t)placed->whole.shape[i]);
    }
    return (uint16_t)(at - start);
}

bool wholes_equal(const struct placed *a, const struct placed *b)
{
    return a->whole.dtype == b->whole.dtype && a->whole.rank == b->whole.rank &&
           a->whole.size == b->whole.size &&
           memcmp(a->whole.shape, b->whole.shape, a->whole.rank * sizeof *a->whole.shape) == 0;
}

const char *whole_format(const struct placed *placed, char text[BOX_TEXT_SIZE])
{
    size_t at = (size_t)snprintf(text, BOX_TEXT_SIZE, "%s [", dtype_name(placed->whole.dtype));
    for (uint32_t i = 0; i < placed->whole.rank && at < BOX_TEXT_SIZE; i++)
        at += (size_t)snprintf(text + at, BOX_TEXT_SIZE - at, "%s%" PRId64, i ? ", " : "",
                               placed->whole.shape[i]);
    if (at < BOX_TEXT_SIZE)
        snprintf(text + at, BOX_TEXT_SIZE - at, "]");
    return text;
}

bool box_is_empty(const struct box *box, uint32_t rank)
{
    for (uint32_t i = 0; i < rank; i++)
        if (box->low[i] >= box->high[i])
            return true;
    return false;
}

bool box_contains(const struct box *outer, const struct box *inner, uint32_t rank)
{
    for (uint32_t i = 0; i < rank; i++)
        if (inner->low[i] < outer->low[i] || inner->high[i] > outer->high[i])
            return false;
    return true;
}

struct box box_meet(const struct box *a, const struct box *b, uint32_t rank)
{
    struct box both = {0};
    for (uint32_t i = 0; i < rank; i++) {
        both.low[i] = MAX(a->low[i], b->low[i]);
        both.high[i] = MIN(a->high[i], b->high[i]);
    }
    return both;
}

const char *box_format(const struct box *box, uint32_t rank, char text[BOX_TEXT_SIZE])
{
    size_t at = (size_t)snprintf(text, BOX_TEXT_SIZE, "[");
    for (uint32_t i = 0; i < rank && at < BOX_TEXT_SIZE; i++)
        at += (size_t)snprintf(text + at, BOX_TEXT_SIZE - at, "%s%" PRId64 ":%" PRId64, i ? ", " : "",
                               box->low[i], box->high[i]);
    if (at < BOX_TEXT_SIZE)
        snprintf(text + at, BOX_TEXT_SIZE - at, "]");
    return text;
}

struct lattice box_lattice(const struct box *inner, const struct box *outer, uint32_t rank,
                           uint64_t element_size, uint64_t start)
{
    struct lattice lattice = {.start = start, .run = element_size};
    uint64_t stride = element_size;
    for (uint32_t i = rank; i-- > 0;) {
        uint64_t count = (uint64_t)(inner->high[i] - inner->low[i]);
        struct lattice_axis *last = lattice.rank > 0 ? &lattice.axes[lattice.rank - 1] : NULL;
        lattice.start += (uint64_t)(inner->low[i] - outer->low[i]) * stride;
        if (!last && lattice.run == stride)
            lattice.run *= count;
        else if (last && last->count * last->stride == stride)
            last->count *= count;
        else if (count > 1)
            lattice.axes[lattice.rank++] = (struct lattice_axis){count, stride};
        stride *= (uint64_t)(outer->high[i] - outer->low[i]);
    }
    return lattice;
}
