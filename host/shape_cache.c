#include "host/shape_cache.h"

#include <stdlib.h>
#include <string.h>

/* The tags have their own array, so that a miss reads one cache line. Untouched pages take no memory. */
struct expectations {
    uint64_t tags[EXPECTATION_SETS][EXPECTATION_WAYS];
    struct expectation entries[EXPECTATION_WAYS][EXPECTATION_SETS];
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
    while (way < EXPECTATION_WAYS && tags[way] != tag)
        way++;
    return way;
}

struct expectations *expectations_create(void)
{
    return calloc(1, sizeof(struct expectations));
}

void expectations_destroy(struct expectations *cache)
{
    free(cache);
}

const struct expectation *expectations_find(const struct expectations *cache, uint64_t hash)
{
    size_t set = hash % EXPECTATION_SETS;
    size_t way = find_way(cache->tags[set], tag_of(hash));
    return way < EXPECTATION_WAYS ? &cache->entries[way][set] : NULL;
}

void expectations_note(struct expectations *cache, uint64_t hash, dtf_bytes metadata, uint64_t size)
{
    size_t set = hash % EXPECTATION_SETS;
    uint64_t *tags = cache->tags[set];
    size_t way = find_way(tags, tag_of(hash));
    if (metadata.size > TENSOR_METADATA_SIZE(EXPECTATION_MAX_RANK)) {
        if (way < EXPECTATION_WAYS)
            tags[way] = 0;
        return;
    }
    if (way == EXPECTATION_WAYS)
        way = find_way(tags, 0);
    if (way == EXPECTATION_WAYS)
        way = cache->next_victim++ % EXPECTATION_WAYS;
    tags[way] = tag_of(hash);
    struct expectation *entry = &cache->entries[way][set];
    entry->size = size;
    entry->metadata_size = metadata.size;
    memcpy(entry->metadata, metadata.data, metadata.size);
}
