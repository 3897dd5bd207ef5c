/* The allocator behind dtf_alloc and received tensors: anonymous regions that are registered once and reused.
 * Thread-safe. Peers can write the regions, so none of the bookkeeping lies in them. */
#ifndef DTF_CONTROL_ARENA_H
#define DTF_CONTROL_ARENA_H

#include <dtf/plugin.h>

#include <stdbool.h>

#define ARENA_ALIGNMENT 64
#define ARENA_FIRST_REGION ((size_t)1 << 20)
#define ARENA_LARGEST_REGION ((size_t)64 << 20) /* A larger allocation gets a region of its own size. */
#define ARENA_LARGEST_PROMPT_REGION ((size_t)32 << 20) /* See arena_alloc_promptly. */

struct arena;

/* All run outside the arena's lock, on the thread that allocates or on the arena's own. */
struct arena_registrar {
    void *context;
    /* The region is host memory, to send from and receive into. If this returns false it is still used. */
    bool (*register_region)(void *context, const dtf_buffer *region);
    /* The same without blocking. False if the region will not be registered. */
    bool (*register_region_soon)(void *context, const dtf_buffer *region);
    /* Runs for every region, also a refused one. */
    void (*unregister_region)(void *context, void *data);
};

/* When the arena's thread gives back regions that are wholly free, oldest first. */
struct arena_retention {
    uint64_t idle_ms; /* Once they have been unused this long, */
    /* and while they exceed this many bytes. That spares the one that was freed last, whatever its size, so
     * that a loop over one huge tensor registers it once. */
    uint64_t idle_bytes;
};

/* 30 s, and half the memory that is available now, but at least 1 GiB. */
struct arena_retention arena_usual_retention(void);

dtf_code arena_create(const struct arena_registrar *registrar, struct arena_retention retention,
                      struct arena **arena, dtf_error *error);

/* Unregisters and unmaps all regions, whatever is still allocated. NULL is harmless. */
void arena_destroy(struct arena *arena);

/* Takes constant time unless it needs a new region, for which it blocks while pages are pinned. A size of 0
 * gives a pointer of its own too. Fails with DTF_RESOURCE_EXHAUSTED. */
dtf_code arena_alloc(struct arena *arena, size_t size, void **memory, dtf_error *error);

/* The same for a thread that must not block: a new region above ARENA_LARGEST_PROMPT_REGION is registered in
 * the background, so the memory may not be registered yet. Only if the system refuses a new region does it
 * block, to give back the idle ones. */
dtf_code arena_alloc_promptly(struct arena *arena, size_t size, void **memory, dtf_error *error);

/* Does not block. Ignores NULL, and any other pointer that isn't a live allocation. */
void arena_free(struct arena *arena, void *memory);

/* Whether any of those bytes lie in one of its regions. */
bool arena_overlaps(struct arena *arena, const void *data, size_t size);

struct arena_usage {
    size_t regions;
    size_t mapped_bytes;
    size_t allocated_bytes;
};
struct arena_usage arena_usage(struct arena *arena);

#endif
