/* A min-heap of deadlines that are embedded in their owners. Not thread-safe. All zeros is an empty heap, and
 * a deadline that is in none. */
#ifndef DTF_BASE_DEADLINES_H
#define DTF_BASE_DEADLINES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct deadline {
    uint64_t at;
    size_t position; /* In the heap, from 1. */
};

struct deadlines {
    struct deadline **heap;
    size_t count;
    size_t capacity;
};

/* Adds the deadline or moves it. False if memory ran out, which moving never does. */
bool deadlines_set(struct deadlines *deadlines, struct deadline *deadline, uint64_t at);

/* Harmless for a deadline that isn't set. */
void deadlines_remove(struct deadlines *deadlines, struct deadline *deadline);

/* The earliest time, or CLOCK_NEVER. */
uint64_t deadlines_next(const struct deadlines *deadlines);

/* Removes and returns the earliest deadline if it is due at `now`, else NULL. */
struct deadline *deadlines_pop_due(struct deadlines *deadlines, uint64_t now);

void deadlines_free(struct deadlines *deadlines);

#endif
