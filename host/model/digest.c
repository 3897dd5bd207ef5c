#include "host/model/digest.h"

#include "base/macros.h"

/* Not through base/hash.h, which leaves out the vector instructions. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <stdlib.h>

/* Small enough to stay in the core's cache between the read and the hash. */
#define READ_SIZE (64 * KIB)

static struct digest canonical(XXH128_hash_t hash)
{
    XXH128_canonical_t bytes;
    XXH128_canonicalFromHash(&bytes, hash);
    struct digest digest;
    memcpy(digest.bytes, bytes.digest, sizeof digest.bytes);
    return digest;
}

struct digest digest_of(const void *data, size_t size)
{
    return canonical(XXH3_128bits(data, size));
}

dtf_code digest_of_buffer(const dtf_buffer *buffer, struct digest *digest, dtf_error *error)
{
    if (buffer_is_in_host_memory(buffer)) {
        *digest = digest_of(buffer->data, (size_t)buffer->size);
        return DTF_OK;
    }
    char room[READ_SIZE];
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    for (uint64_t at = 0; at < buffer->size; at += sizeof room) {
        size_t size = (size_t)MIN(buffer->size - at, sizeof room);
        dtf_code code = buffer_read(buffer, at, room, size, error);
        if (code != DTF_OK)
            return code;
        XXH3_128bits_update(&state, room, size);
    }
    *digest = canonical(XXH3_128bits_digest(&state));
    return DTF_OK;
}

struct digester {
    XXH3_state_t state;
};

struct digester *digester_create(void)
{
    struct digester *digester = aligned_alloc(_Alignof(struct digester), sizeof *digester);
    if (digester) {
        XXH3_INITSTATE(&digester->state);
        XXH3_128bits_reset(&digester->state);
    }
    return digester;
}

void digester_add(struct digester *digester, const void *data, size_t size)
{
    XXH3_128bits_update(&digester->state, data, size);
}

struct digest digester_take(struct digester *digester)
{
    struct digest digest = canonical(XXH3_128bits_digest(&digester->state));
    XXH3_128bits_reset(&digester->state);
    return digest;
}
