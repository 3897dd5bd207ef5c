/* Structs of one type that are kept for reuse, each with room for its names, so that a node in its steady
 * state never calls malloc. Not thread-safe. */
#ifndef DTF_BASE_POOL_H
#define DTF_BASE_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define POOL_MAX_ITEMS (1u << 22)

/* The first member of every item. */
struct pooled {
    LIST_ENTRY(pooled) link; /* Among the taken, or the free. */
    uint32_t index;
    uint32_t generation; /* Odd while it is in use. */
    void *room;          /* For what has no fixed size, such as names. It is kept with the item. */
    size_t room_size;
};

/* All zeros is an empty pool. */
struct pool {
    struct pooled **items;
    uint32_t count, capacity, used;
    LIST_HEAD(, pooled) taken, free;
};

bool pool_grow(struct pool *pool, size_t item_size);
bool pooled_enlarge(struct pooled *item, size_t room);

/* Discards what the room holds. Needs no lock. */
static inline bool pooled_reserve(struct pooled *item, size_t room)
{
    return room < item->room_size || pooled_enlarge(item, room);
}

/* An item with at least `room` bytes of room, or NULL if memory or the bound ran out. Past its first member
 * it holds what its last user left, or zeros. `item_size` is the same in every call. */
static inline void *pool_take(struct pool *pool, size_t item_size, size_t room)
{
    if (LIST_EMPTY(&pool->free) && !pool_grow(pool, item_size))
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

static inline void pool_return(struct pool *pool, struct pooled *item)
{
    item->generation++;
    LIST_REMOVE(item, link);
    LIST_INSERT_HEAD(&pool->free, item, link);
    pool->used--;
}

/* The items in use, newest first, and then NULL. A walk costs nothing for those that have been returned. */
static inline void *pool_first(const struct pool *pool)
{
    return LIST_FIRST(&pool->taken);
}

static inline void *pool_next(const struct pooled *item)
{
    return LIST_NEXT(item, link);
}

/* Frees all items, in use or not. */
void pool_free(struct pool *pool);

/* Names this use of the item. Never 0, and the bits of an operation's kind are clear. */
static inline uint64_t pooled_id(const struct pooled *item)
{
    return (uint64_t)item->generation << 32 | item->index;
}

/* NULL once that use is over, and for 0. The bits of an operation's kind are ignored. */
void *pool_find(const struct pool *pool, uint64_t id);

#endif
