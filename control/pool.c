#include "control/pool.h"

#include "base/macros.h"

#include <stdlib.h>

#define FIRST_CAPACITY 64
#define ROOM_STEP 128

OUT_OF_LINE static bool add_item(struct pool *pool)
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
    struct pooled *item = calloc(1, pool->item_size);
    if (!item)
        return false;
    item->index = pool->count;
    pool->items[pool->count++] = item;
    LIST_INSERT_HEAD(&pool->free, item, link);
    return true;
}

OUT_OF_LINE static bool enlarge(struct pooled *item, size_t room)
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

bool pooled_reserve(struct pooled *item, size_t room)
{
    return room < item->room_size || enlarge(item, room);
}

void *pool_take(struct pool *pool, size_t room)
{
    if (LIST_EMPTY(&pool->free) && !add_item(pool))
        return NULL;
    struct pooled *item = LIST_FIRST(&pool->free);
    if (!pooled_reserve(item, room))
        return NULL;
    LIST_REMOVE(item, link);
    LIST_INSERT_HEAD(&pool->taken, item, link);
    pool->used++;
    item->generation++;
    return item;
}

void pool_return(struct pool *pool, struct pooled *item)
{
    item->generation++;
    LIST_REMOVE(item, link);
    LIST_INSERT_HEAD(&pool->free, item, link);
    pool->used--;
}

void *pool_find(const struct pool *pool, uint64_t id)
{
    uint32_t index = (uint32_t)id;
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
    *pool = (struct pool){.item_size = pool->item_size};
}
