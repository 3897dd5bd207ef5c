/* A copy of some bytes, which needs no allocation while they are few, or no more than it has held before. All
 * zeros is an empty one. */
#ifndef DTF_TRANSFER_BLOB_H
#define DTF_TRANSFER_BLOB_H

#include <dtf/plugin.h>

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct blob {
    size_t size;
    size_t heap_size;
    char *heap;
    char local[64];
};

static inline dtf_bytes blob_bytes(const struct blob *blob)
{
    return (dtf_bytes){blob->size <= sizeof blob->local ? blob->local : blob->heap, blob->size};
}

/* False, leaving it empty, if memory ran out. */
static inline bool blob_set(struct blob *blob, dtf_bytes bytes)
{
    blob->size = 0;
    if (bytes.size > sizeof blob->local && bytes.size > blob->heap_size) {
        char *heap = realloc(blob->heap, bytes.size);
        if (!heap)
            return false;
        blob->heap = heap;
        blob->heap_size = bytes.size;
    }
    if (bytes.size > 0)
        memcpy(bytes.size <= sizeof blob->local ? blob->local : blob->heap, bytes.data, bytes.size);
    blob->size = bytes.size;
    return true;
}

static inline bool blob_equals(const struct blob *blob, dtf_bytes bytes)
{
    return blob->size == bytes.size &&
           (bytes.size == 0 || memcmp(blob_bytes(blob).data, bytes.data, bytes.size) == 0);
}

static inline void blob_free(struct blob *blob)
{
    free(blob->heap);
    *blob = (struct blob){0};
}

#endif
