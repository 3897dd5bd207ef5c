#include "plugin/transfer/regions.h"

#include "base/buffer.h"
#include "base/error.h"

#include <pthread.h>
#include <stdlib.h>

#define MAX_REGIONS 65536

struct region {
    uintptr_t start;
    uint64_t size;
    unsigned access;
    struct link_memory *memory;
};

struct regions {
    struct link *link;
    pthread_mutex_t lock;
    struct region *sorted;
    size_t count;
};

struct regions *regions_create(struct link *link)
{
    struct regions *regions = calloc(1, sizeof *regions);
    if (regions) {
        regions->link = link;
        pthread_mutex_init(&regions->lock, NULL);
    }
    return regions;
}

static void unregister(struct regions *regions, struct link_memory *memory)
{
    link_unregister(regions->link, memory);
    free(memory);
}

void regions_destroy(struct regions *regions)
{
    for (size_t i = 0; i < regions->count; i++)
        unregister(regions, regions->sorted[i].memory);
    pthread_mutex_destroy(&regions->lock);
    free(regions->sorted);
    free(regions);
}

/* The index of the first region that starts above `address`. */
static size_t first_above(const struct regions *regions, uintptr_t address)
{
    size_t low = 0;
    size_t high = regions->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (regions->sorted[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static dtf_code insert(struct regions *regions, const struct region *region, dtf_error *error)
{
    size_t at = first_above(regions, region->start);
    if ((at > 0 && region->start - regions->sorted[at - 1].start < regions->sorted[at - 1].size) ||
        (at < regions->count && regions->sorted[at].start - region->start < region->size))
        return error_set(error, DTF_ALREADY_EXISTS, "register memory: it overlaps a registered region");
    if (regions->count == MAX_REGIONS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "register memory: %d regions is the limit",
                         MAX_REGIONS);
    struct region *sorted = reallocarray(regions->sorted, regions->count + 1, sizeof *sorted);
    if (!sorted)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "register memory: out of memory");
    memmove(sorted + at + 1, sorted + at, (regions->count - at) * sizeof *sorted);
    sorted[at] = *region;
    regions->sorted = sorted;
    regions->count++;
    return DTF_OK;
}

dtf_code regions_add(struct regions *regions, const dtf_buffer *buffer, dtf_error *error)
{
    struct region region = {.start = (uintptr_t)buffer->data, .size = buffer->size, .access = buffer->access};
    region.memory = malloc(sizeof *region.memory);
    if (!region.memory)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "register memory: out of memory");
    dtf_code code = link_register(regions->link, buffer, false, region.memory, error);
    if (code != DTF_OK) {
        free(region.memory);
        return code;
    }
    pthread_mutex_lock(&regions->lock);
    code = insert(regions, &region, error);
    pthread_mutex_unlock(&regions->lock);
    if (code != DTF_OK)
        unregister(regions, region.memory);
    return code;
}

void regions_remove(struct regions *regions, void *data)
{
    pthread_mutex_lock(&regions->lock);
    size_t above = first_above(regions, (uintptr_t)data);
    if (above == 0 || regions->sorted[above - 1].start != (uintptr_t)data) {
        pthread_mutex_unlock(&regions->lock);
        return;
    }
    struct region *region = &regions->sorted[above - 1];
    struct link_memory *memory = region->memory;
    memmove(region, region + 1, (regions->count - above) * sizeof *region);
    regions->count--;
    pthread_mutex_unlock(&regions->lock);
    unregister(regions, memory);
}

const struct link_memory *regions_find(struct regions *regions, const dtf_buffer *buffer, dtf_access access)
{
    static const struct link_memory keyless;
    /* Such a link copies with the CPU, which must not touch the mapping of a file. */
    if (link_traits(regions->link)->moves_any_memory)
        return buffer_is_in_host_memory(buffer) ? &keyless : NULL;
    uintptr_t data = (uintptr_t)buffer->data;
    const struct link_memory *found = NULL;
    pthread_mutex_lock(&regions->lock);
    size_t above = first_above(regions, data);
    if (above > 0) {
        const struct region *region = &regions->sorted[above - 1];
        uint64_t offset = data - region->start;
        if ((region->access & access) && offset < region->size && buffer->size <= region->size - offset)
            found = region->memory;
    }
    pthread_mutex_unlock(&regions->lock);
    return found;
}
