#include "host/shape_cache.h"

#include <stdlib.h>
#include <string.h>

/* The tags have their own array, so that a miss reads one cache line. Untouched pages take no memory. */
struct shape_cache {
    uint64_t tags[SHAPE_CACHE_SETS][SHAPE_CACHE_WAYS];
    struct expectation entries[SHAPE_CACHE_WAYS][SHAPE_CACHE_SETS];
    unsigned next_victim;
};

/* 0 marks a way that is unused. */
static uint64_t tag_of(uint64_t hash)
{
    return hash | 1;
}

static size_t find_way(const uint64_t *tags, uint64_t tag)
{
    size_t way = 0;
    while (way < SHAPE_CACHE_WAYS && tags[way] != tag)
        way++;
    return way;
}

struct shape_cache *shape_cache_create(void)
{
    return calloc(1, sizeof(struct shape_cache));
}

void shape_cache_destroy(struct shape_cache *cache)
{
    free(cache);
}

const struct expectation *shape_cache_find(const struct shape_cache *cache, uint64_t hash)
{
    size_t set = hash % SHAPE_CACHE_SETS;
    size_t way = find_way(cache->tags[set], tag_of(hash));
    return way < SHAPE_CACHE_WAYS ? &cache->entries[way][set] : NULL;
}

void shape_cache_note(struct shape_cache *cache, uint64_t hash, dtf_bytes metadata, uint64_t size)
{
    size_t set = hash % SHAPE_CACHE_SETS;
    uint64_t *tags = cache->tags[set];
    size_t way = find_way(tags, tag_of(hash));
    if (metadata.size > TENSOR_METADATA_SIZE(SHAPE_CACHE_MAX_RANK)) {
        if (way < SHAPE_CACHE_WAYS)
            tags[way] = 0;
        return;
    }
    if (way == SHAPE_CACHE_WAYS)
        way = find_way(tags, 0);
    if (way == SHAPE_CACHE_WAYS)
        way = cache->next_victim++ % SHAPE_CACHE_WAYS;
    tags[way] = tag_of(hash);
    struct expectation *entry = &cache->entries[way][set];
    entry->size = size;
    entry->metadata_size = metadata.size;
    memcpy(entry->metadata, metadata.data, metadata.size);
}
