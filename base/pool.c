#include "base/pool.h"

#include <stdlib.h>

#define FIRST_CAPACITY 64
#define ROOM_STEP 128

bool pool_grow(struct pool *pool, size_t item_size)
{
    if (pool->count == POOL_MAX_ITEMS)
        return false;
    if (pool->count == pool->capacity) {
        uint32_t capacity = pool->capacity > 0 ? pool->capacity * 2 : FIRST_CAPACITY;
        struct pooled **items = realloc(pool->items, capacity * sizeof(struct pooled *));
        if (!items)
            return false;
        pool->items = items;
        pool->capacity = capacity;
    }
    struct pooled *item = calloc(1, item_size);
    if (!item)
        return false;
    item->index = pool->count;
    pool->items[pool->count++] = item;
    LIST_INSERT_HEAD(&pool->free, item, link);
    return true;
}

bool pooled_enlarge(struct pooled *item, size_t room)
{
    size_t size = (room / ROOM_STEP + 1) * ROOM_STEP;
    void *larger = malloc(size);
    if (!larger)
        return false;
    free(item->room);
    item->room = larger;
    item->room_size = size;
    return true;
}

void *pool_find(const struct pool *pool, uint64_t id)
{
    uint32_t index = (uint32_t)id % POOL_MAX_ITEMS;
    uint32_t generation = (uint32_t)(id >> 32);
    if (index >= pool->count || generation % 2 == 0 || pool->items[index]->generation != generation)
        return NULL;
    return pool->items[index];
}

void pool_free(struct pool *pool)
{
    for (uint32_t i = 0; i < pool->count; i++) {
        free(pool->items[i]->room);
        free(pool->items[i]);
    }
    free(pool->items);
    *pool = (struct pool){0};
}
