/* The metadata and size that each tensor name had last time, so that a receive can put its destination in its
 * request. A cache of fixed size that never allocates. A wrong guess only costs a round trip, so it keeps
 * hashes instead of names. Not thread-safe. */
#ifndef DTF_HOST_SHAPE_CACHE_H
#define DTF_HOST_SHAPE_CACHE_H

#include "host/tensor_wire.h"

#define SHAPE_CACHE_MAX_RANK 8
#define SHAPE_CACHE_SETS 4096
#define SHAPE_CACHE_WAYS 8

struct shape_cache;

struct expectation {
    uint64_t size;
    size_t metadata_size;
    uint8_t metadata[TENSOR_METADATA_SIZE(SHAPE_CACHE_MAX_RANK)];
};

/* NULL if memory ran out. */
struct shape_cache *shape_cache_create(void);
void shape_cache_destroy(struct shape_cache *cache);

/* Valid until the next shape_cache_note; NULL if nothing is known. */
const struct expectation *shape_cache_find(const struct shape_cache *cache, uint64_t hash);

void shape_cache_note(struct shape_cache *cache, uint64_t hash, dtf_bytes metadata, uint64_t size);

#endif
