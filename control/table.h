/* A hash table of links that are embedded in their owners, and the hashes for it. Links with equal hashes
 * keep their order, and adding one never fails. Not thread-safe. */
#ifndef DTF_CONTROL_TABLE_H
#define DTF_CONTROL_TABLE_H

#include <dtf/plugin.h>

#include <stdbool.h>
#include <string.h>

struct link {
    struct link *next, *previous; /* A ring of one bucket's links. */
    uint64_t hash;
};

struct table {
    struct link **buckets;
    size_t mask;
    size_t count;
};

/* False if memory ran out. */
bool table_init(struct table *table);
void table_free(struct table *table);

/* link->hash must be set. */
void table_append(struct table *table, struct link *link);
void table_prepend(struct table *table, struct link *link);
void table_remove(struct table *table, struct link *link);

/* Gives up the buckets that an earlier crowd left, so that a walk costs in proportion to the links. */
void table_trim(struct table *table);

/* The first link with this hash, and the one after `link` with the same, or NULL. */
struct link *table_first(const struct table *table, uint64_t hash);
struct link *table_next(const struct table *table, const struct link *link);

/* Some link, or NULL, for emptying the table. `*cursor` starts at 0; nothing may be added meanwhile. */
struct link *table_any(const struct table *table, size_t *cursor);

static inline uint64_t hash_word(uint64_t seed, uint64_t word)
{
    uint64_t mixed = (seed ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return mixed ^ mixed >> 32;
}

static inline uint64_t hash_bytes(uint64_t seed, dtf_bytes bytes)
{
    const uint8_t *at = bytes.data;
    uint64_t word = 0;
    if (bytes.size < sizeof word) {
        for (size_t i = 0; i < bytes.size; i++)
            word = word << 8 | at[i];
    } else {
        /* The last word may overlap the one before it. */
        const uint8_t *last = at + bytes.size - sizeof word;
        for (; at < last; at += sizeof word) {
            memcpy(&word, at, sizeof word);
            seed = hash_word(seed, word);
        }
        memcpy(&word, last, sizeof word);
    }
    return hash_word(seed + ((uint64_t)bytes.size << 56), word);
}

#endif
