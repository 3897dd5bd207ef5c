/* Rectangular parts of tensors. */
#ifndef DTF_CONTROL_MODELS_BOX_H
#define DTF_CONTROL_MODELS_BOX_H

#include "host/model/lattice.h"
#include "host/model/manifest.h"

#include <dtf/model.h>

#define BOX_MAX_PLACE_SIZE (2 * sizeof(int64_t) * DTF_MAX_SHARD_RANK)
#define BOX_TEXT_SIZE 200

/* From `low` up to before `high`. The dimensions beyond the rank are zeros. */
struct box {
    int64_t low[DTF_MAX_SHARD_RANK], high[DTF_MAX_SHARD_RANK];
};

/* A tensor at either end, as a part of the whole. One that can't be cut is a single element of rank 0. */
struct placed {
    dtf_tensor whole; /* Without data. Its shape is in the caller's `dims`. */
    uint32_t rank;
    uint64_t element_size;
    struct box box;
    bool is_whole;
};

/* `tensor` has been checked. `shard` may be NULL. */
dtf_code place_tensor(const dtf_tensor *tensor, const dtf_shard *shard, int64_t dims[DTF_MAX_RANK],
                      struct placed *placed, dtf_error *error);

/* Trusts nothing. */
dtf_code place_item(const struct manifest_item *item, int64_t dims[DTF_MAX_RANK], struct placed *placed,
                    dtf_error *error);

/* Writes a shard's place for the manifest, and returns its size. */
uint16_t place_encode(const struct placed *placed, uint8_t *at);

/* Whether they are parts of tensors with the same dtype and shape. */
bool wholes_equal(const struct placed *a, const struct placed *b);
const char *whole_format(const struct placed *placed, char text[BOX_TEXT_SIZE]);

bool box_is_empty(const struct box *box, uint32_t rank);
bool box_contains(const struct box *outer, const struct box *inner, uint32_t rank);
struct box box_meet(const struct box *a, const struct box *b, uint32_t rank);
const char *box_format(const struct box *box, uint32_t rank, char text[BOX_TEXT_SIZE]);

/* The bytes of `inner`, which is not empty, where those of `outer` begin at `start`. */
struct lattice box_lattice(const struct box *inner, const struct box *outer, uint32_t rank,
                           uint64_t element_size, uint64_t start);

#endif
