#include "base/deadlines.h"

#include "base/clock.h"

#include <stdlib.h>

#define FIRST_CAPACITY 64

static void place(struct deadlines *deadlines, struct deadline *deadline, size_t position)
{
    deadlines->heap[position] = deadline;
    deadline->position = position;
}

static void settle(struct deadlines *deadlines, struct deadline *deadline, size_t position)
{
    struct deadline **heap = deadlines->heap;
    for (; position > 1 && heap[position / 2]->at > deadline->at; position /= 2)
        place(deadlines, heap[position / 2], position);
    for (size_t child = position * 2; child <= deadlines->count; child = position * 2) {
        if (child < deadlines->count && heap[child + 1]->at < heap[child]->at)
            child++;
        if (heap[child]->at >= deadline->at)
            break;
        place(deadlines, heap[child], position);
        position = child;
    }
    place(deadlines, deadline, position);
}

bool deadlines_set(struct deadlines *deadlines, struct deadline *deadline, uint64_t at)
{
    if (!deadline->position && deadlines->count + 1 >= deadlines->capacity) {
        size_t capacity = deadlines->capacity ? deadlines->capacity * 2 : FIRST_CAPACITY;
        struct deadline **heap = reallocarray(deadlines->heap, capacity, sizeof(struct deadline *));
        if (!heap)
            return false;
        deadlines->heap = heap;
        deadlines->capacity = capacity;
    }
    deadline->at = at;
    settle(deadlines, deadline, deadline->position ? deadline->position : ++deadlines->count);
    return true;
}

void deadlines_remove(struct deadlines *deadlines, struct deadline *deadline)
{
    if (!deadline->position)
        return;
    struct deadline *last = deadlines->heap[deadlines->count--];
    if (last != deadline)
        settle(deadlines, last, deadline->position);
    deadline->position = 0;
}

uint64_t deadlines_next(const struct deadlines *deadlines)
{
    return deadlines->count ? deadlines->heap[1]->at : CLOCK_NEVER;
}

struct deadline *deadlines_pop_due(struct deadlines *deadlines, uint64_t now)
{
    if (!deadlines->count || deadlines->heap[1]->at > now)
        return NULL;
    struct deadline *due = deadlines->heap[1];
    deadlines_remove(deadlines, due);
    return due;
}

void deadlines_free(struct deadlines *deadlines)
{
    free(deadlines->heap);
    *deadlines = (struct deadlines){0};
}
