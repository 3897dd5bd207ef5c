/* The metadata and size that each tensor name had last time, so that a receive can put its destination in its
 * request. A cache of fixed size that never allocates. A wrong guess only costs a round trip, so it keeps
 * hashes instead of names. Not thread-safe. */
#ifndef DTF_HOST_SHAPE_CACHE_H
#define DTF_HOST_SHAPE_CACHE_H

#include "host/tensor_wire.h"

#ifdef __cplusplus
extern "C" {
#endif

#define EXPECTATION_MAX_RANK 8
#define EXPECTATION_SETS 4096
#define EXPECTATION_WAYS 8

struct expectations;

struct expectation {
    uint64_t size;
    size_t metadata_size;
    uint8_t metadata[TENSOR_METADATA_SIZE(EXPECTATION_MAX_RANK)];
};

/* NULL if memory ran out. */
struct expectations *expectations_create(void);
void expectations_destroy(struct expectations *cache);

/* Valid until the next expectations_note; NULL if nothing is known. */
const struct expectation *expectations_find(const struct expectations *cache, uint64_t hash);

void expectations_note(struct expectations *cache, uint64_t hash, dtf_bytes metadata, uint64_t size);

#ifdef __cplusplus
}
#endif

#endif
