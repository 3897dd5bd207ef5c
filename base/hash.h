/* Hashes for tables and tags. They are xxHash's XXH3, so every node gets the same values. */
#ifndef DTF_BASE_HASH_H
#define DTF_BASE_HASH_H

#include <dtf/plugin.h>

#define XXH_INLINE_ALL
#define XXH_VECTOR 0 /* Keys are short, and the vector headers are slow to compile. */
#include <xxhash.h>

static inline uint64_t hash_bytes(uint64_t seed, dtf_bytes bytes)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

static inline uint64_t hash_word(uint64_t seed, uint64_t word)
{
    return XXH3_64bits_withSeed(&word, sizeof word, seed);
}

#endif
