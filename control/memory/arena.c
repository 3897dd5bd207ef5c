#include "control/memory/arena.h"

#include "base/available.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/scheduler.h"
#include "base/table.h"
#include "control/memory/free_lists.h"

#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE (2 * MIB)
#define MAX_ALLOCATION (SIZE_MAX / 4)
#define USUAL_IDLE_MS 30000
#define LEAST_USUAL_IDLE_BYTES (UINT64_C(1) << 30)

/* Registered memory is used up before the rest is touched. */
enum pool {
    POOL_REGISTERED,
    POOL_BACKGROUND, /* Perhaps not registered yet, so only arena_alloc_promptly draws on it. */
    POOL_UNREGISTERED,
    POOL_COUNT
};

struct region {
    TAILQ_ENTRY(region) link;
    TAILQ_ENTRY(region) idle_link;
    char *data;
    size_t size;
    enum pool pool;
    uint64_t expires_at; /* While it is idle. */
    struct block *first; /* Merging keeps the lower block, so this never changes. */
};
TAILQ_HEAD(region_list, region);

struct block {
    struct free_entry entry; /* Its size is the block's, free or not. */
    char *data;
    struct region *region;
    struct block *below; /* Its neighbours in the region. */
    struct block *above;
    struct table_entry by_address; /* While it is allocated. */
    struct block *next;            /* Among the spares. */
    bool free;
};

struct arena {
    struct arena_registrar registrar;
    struct arena_retention retention;

    pthread_mutex_t lock;
    struct scheduler scheduler;
    struct timer timer;
    struct job job;
    /* No idle region expires earlier. It outlives the one that set it, so that a steady state of allocations
     * and frees doesn't keep waking the thread. 0 while the job is posted. */
    uint64_t wake_at;

    struct free_lists pools[POOL_COUNT];
    struct region_list regions;
    struct region_list idle_regions; /* Wholly free, oldest first. */
    size_t idle_bytes;
    struct arena_usage usage;

    struct table allocated;
    struct block *spares; /* Records to reuse, so that a steady state never calls malloc(). */
};

static void remember(struct arena *arena, struct block *block)
{
    block->by_address.hash = hash_word(0, (uintptr_t)block->data);
    table_append(&arena->allocated, &block->by_address);
    arena->usage.allocated_bytes += block->entry.size;
}

static struct block *forget(struct arena *arena, const void *data)
{
    TABLE_FOR_EACH_MATCH(struct block, block, &arena->allocated, hash_word(0, (uintptr_t)data), by_address) {
        if (block->data == data) {
            table_remove(&arena->allocated, &block->by_address);
            arena->usage.allocated_bytes -= block->entry.size;
            return block;
        }
    }
    return NULL;
}

static bool fills_region(const struct block *block)
{
    return !block->below && !block->above;
}

static void list_free(struct arena *arena, struct block *block)
{
    block->free = true;
    free_lists_add(&arena->pools[block->region->pool], &block->entry);
    if (fills_region(block)) {
        block->region->expires_at = clock_now() + arena->retention.idle_ms * NS_PER_MS;
        TAILQ_INSERT_TAIL(&arena->idle_regions, block->region, idle_link);
        arena->idle_bytes += block->region->size;
    }
}

static void unlist_free(struct arena *arena, struct block *block)
{
    block->free = false;
    free_lists_remove(&arena->pools[block->region->pool], &block->entry);
    if (fills_region(block)) {
        TAILQ_REMOVE(&arena->idle_regions, block->region, idle_link);
        arena->idle_bytes -= block->region->size;
    }
}

/* Without memory for another record, the block stays whole. */
static void split(struct arena *arena, struct block *block, size_t size)
{
    if (block->entry.size == size)
        return;
    struct block *rest = arena->spares;
    if (rest)
        arena->spares = rest->next;
    else if (!(rest = malloc(sizeof *rest)))
        return;
    *rest = (struct block){.entry.size = block->entry.size - size,
                           .data = block->data + size,
                           .region = block->region,
                           .below = block,
                           .above = block->above};
    if (rest->above)
        rest->above->below = rest;
    block->above = rest;
    block->entry.size = size;
    list_free(arena, rest);
}

static void absorb_above(struct arena *arena, struct block *block)
{
    struct block *above = block->above;
    block->entry.size += above->entry.size;
    block->above = above->above;
    if (block->above)
        block->above->below = block;
    above->next = arena->spares;
    arena->spares = above;
}

static void *hand_out(struct arena *arena, struct block *block, size_t size)
{
    split(arena, block, size);
    remember(arena, block);
    return block->data;
}

static void *take_from_pools(struct arena *arena, size_t size, bool promptly)
{
    for (size_t pool = 0; pool < POOL_COUNT; pool++) {
        if (pool == POOL_BACKGROUND && !promptly)
            continue;
        struct free_entry *entry = free_lists_find(&arena->pools[pool], size);
        if (entry) {
            struct block *block = CONTAINER_OF(entry, struct block, entry);
            unlist_free(arena, block);
            return hand_out(arena, block, size);
        }
    }
    return NULL;
}

/* Only a range that is aligned to huge pages gets them, and older kernels don't align it. */
static char *map_aligned(size_t size)
{
    size_t slack = size >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *mapped = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    if (!slack)
        return mapped;
    size_t head = -(uintptr_t)mapped % HUGE_PAGE;
    if (head)
        munmap(mapped, head);
    munmap(mapped + head + size, slack - head);
    madvise(mapped + head, size, MADV_HUGEPAGE);
    return mapped + head;
}

static enum pool register_region(const struct arena_registrar *registrar, const dtf_buffer *region,
                                 bool promptly)
{
    if (promptly && region->size > ARENA_LARGEST_PROMPT_REGION)
        return registrar->register_region_soon(registrar->context, region) ? POOL_BACKGROUND
                                                                           : POOL_UNREGISTERED;
    return registrar->register_region(registrar->context, region) ? POOL_REGISTERED : POOL_UNREGISTERED;
}

static struct region *region_create(const struct arena *arena, size_t size, bool promptly)
{
    struct region *region = malloc(sizeof *region);
    struct block *block = malloc(sizeof *block);
    char *data = region && block ? map_aligned(size) : NULL;
    if (!data) {
        free(block);
        free(region);
        return NULL;
    }
    dtf_buffer buffer;
    buffer_set_host(&buffer, DTF_ACCESS_SEND | DTF_ACCESS_RECEIVE, data, size);
    enum pool pool = register_region(&arena->registrar, &buffer, promptly);
    *region = (struct region){.data = data, .size = size, .pool = pool, .first = block};
    *block = (struct block){.entry.size = size, .data = data, .region = region};
    return region;
}

static void destroy_regions(const struct arena *arena, struct region_list *regions)
{
    for (struct region *region = TAILQ_FIRST(regions), *next; region; region = next) {
        next = TAILQ_NEXT(region, link);
        arena->registrar.unregister_region(arena->registrar.context, region->data);
        munmap(region->data, region->size);
        for (struct block *block = region->first, *above; block; block = above) {
            above = block->above;
            free(block);
        }
        free(region);
    }
}

/* Moves the oldest idle region to `retired`, to be destroyed outside the lock. */
static void retire_oldest(struct arena *arena, struct region_list *retired)
{
    struct region *region = TAILQ_FIRST(&arena->idle_regions);
    unlist_free(arena, region->first);
    TAILQ_REMOVE(&arena->regions, region, link);
    TAILQ_INSERT_TAIL(retired, region, link);
    arena->usage.regions--;
    arena->usage.mapped_bytes -= region->size;
}

/* When the oldest idle region is to be given back. */
static uint64_t next_retirement(const struct arena *arena)
{
    const struct region *oldest = TAILQ_FIRST(&arena->idle_regions);
    if (!oldest)
        return CLOCK_NEVER;
    bool in_excess = arena->idle_bytes > arena->retention.idle_bytes && TAILQ_NEXT(oldest, idle_link);
    return in_excess ? 0 : oldest->expires_at;
}

static void schedule_retirement(struct arena *arena);

static void retire_if_due(struct job *job)
{
    struct arena *arena = CONTAINER_OF(job, struct arena, job);
    struct region_list retired = TAILQ_HEAD_INITIALIZER(retired);
    pthread_mutex_lock(&arena->lock);
    if (next_retirement(arena) <= clock_now())
        retire_oldest(arena, &retired);
    arena->wake_at = CLOCK_NEVER;
    schedule_retirement(arena);
    pthread_mutex_unlock(&arena->lock);
    destroy_regions(arena, &retired);
}

static void on_timer(struct timer *timer)
{
    struct arena *arena = CONTAINER_OF(timer, struct arena, timer);
    arena->wake_at = 0;
    scheduler_post(&arena->scheduler, &arena->job, retire_if_due);
}

static void schedule_retirement(struct arena *arena)
{
    uint64_t due = next_retirement(arena);
    if (due < arena->wake_at && scheduler_arm(&arena->scheduler, &arena->timer, due, on_timer))
        arena->wake_at = due;
}

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

/* Each region about doubles the arena, up to ARENA_LARGEST_REGION. */
static struct region *grow(struct arena *arena, size_t size, size_t mapped_bytes, bool promptly)
{
    size_t least = round_up(size, ARENA_FIRST_REGION);
    size_t usual = MIN(mapped_bytes, ARENA_LARGEST_REGION);
    struct region *region = region_create(arena, MAX(least, usual), promptly);
    if (region)
        return region;

    struct region_list retired = TAILQ_HEAD_INITIALIZER(retired);
    pthread_mutex_lock(&arena->lock);
    while (!TAILQ_EMPTY(&arena->idle_regions))
        retire_oldest(arena, &retired);
    pthread_mutex_unlock(&arena->lock);
    destroy_regions(arena, &retired);
    return region_create(arena, least, promptly);
}

static dtf_code out_of_memory(size_t size, dtf_error *error)
{
    return error_set(
        error, DTF_RESOURCE_EXHAUSTED,
        "allocate %zu bytes: out of memory; free tensors that are no longer needed, or raise the "
        "process's memory limit",
        size);
}

static dtf_code allocate(struct arena *arena, size_t size, bool promptly, void **memory, dtf_error *error)
{
    if (size > MAX_ALLOCATION)
        return out_of_memory(size, error);
    size_t rounded = round_up(MAX(size, 1), ARENA_ALIGNMENT);
    pthread_mutex_lock(&arena->lock);
    void *data = take_from_pools(arena, rounded, promptly);
    size_t mapped_bytes = arena->usage.mapped_bytes;
    pthread_mutex_unlock(&arena->lock);

    if (!data) {
        struct region *region = grow(arena, rounded, mapped_bytes, promptly);
        if (!region)
            return out_of_memory(size, error);
        pthread_mutex_lock(&arena->lock);
        TAILQ_INSERT_TAIL(&arena->regions, region, link);
        arena->usage.regions++;
        arena->usage.mapped_bytes += region->size;
        data = hand_out(arena, region->first, rounded);
        pthread_mutex_unlock(&arena->lock);
    }
    *memory = data;
    return DTF_OK;
}

dtf_code arena_alloc(struct arena *arena, size_t size, void **memory, dtf_error *error)
{
    return allocate(arena, size, false, memory, error);
}

dtf_code arena_alloc_promptly(struct arena *arena, size_t size, void **memory, dtf_error *error)
{
    return allocate(arena, size, true, memory, error);
}

static struct block *merge_with_neighbours(struct arena *arena, struct block *block)
{
    if (block->above && block->above->free) {
        unlist_free(arena, block->above);
        absorb_above(arena, block);
    }
    if (block->below && block->below->free) {
        block = block->below;
        unlist_free(arena, block);
        absorb_above(arena, block);
    }
    return block;
}

void arena_free(struct arena *arena, void *memory)
{
    if (!memory)
        return;
    pthread_mutex_lock(&arena->lock);
    struct block *block = forget(arena, memory);
    if (block) {
        block = merge_with_neighbours(arena, block);
        list_free(arena, block);
        if (fills_region(block))
            schedule_retirement(arena);
    }
    pthread_mutex_unlock(&arena->lock);
}

bool arena_overlaps(struct arena *arena, const void *data, size_t size)
{
    pthread_mutex_lock(&arena->lock);
    const struct region *region;
    TAILQ_FOREACH(region, &arena->regions, link)
        if (ranges_overlap(region->data, region->size, data, size))
            break;
    pthread_mutex_unlock(&arena->lock);
    return region != NULL;
}

struct arena_usage arena_usage(struct arena *arena)
{
    pthread_mutex_lock(&arena->lock);
    struct arena_usage usage = arena->usage;
    pthread_mutex_unlock(&arena->lock);
    return usage;
}

struct arena_retention arena_usual_retention(void)
{
    uint64_t half = memory_available("") / 2;
    return (struct arena_retention){.idle_ms = USUAL_IDLE_MS,
                                    .idle_bytes = MAX(half, LEAST_USUAL_IDLE_BYTES)};
}

dtf_code arena_create(const struct arena_registrar *registrar, struct arena_retention retention,
                      struct arena **created, dtf_error *error)
{
    struct arena *arena = calloc(1, sizeof *arena);
    if (!arena)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create the node's allocator: out of memory");
    arena->registrar = *registrar;
    arena->retention = retention;
    arena->wake_at = CLOCK_NEVER;
    table_init(&arena->allocated);
    TAILQ_INIT(&arena->regions);
    TAILQ_INIT(&arena->idle_regions);
    pthread_mutex_init(&arena->lock, NULL);
    scheduler_init(&arena->scheduler, &arena->lock);
    dtf_code code = scheduler_start(&arena->scheduler, "dtf-arena", error);
    if (code == DTF_OK)
        *created = arena;
    else
        arena_destroy(arena);
    return code;
}

void arena_destroy(struct arena *arena)
{
    if (!arena)
        return;
    scheduler_stop(&arena->scheduler);
    destroy_regions(arena, &arena->regions);
    for (struct block *block = arena->spares, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    table_free(&arena->allocated);
    scheduler_free(&arena->scheduler);
    pthread_mutex_destroy(&arena->lock);
    free(arena);
}
