#include "control/models/window.h"

bool window_take(struct window *window, uint64_t size, struct window_place *place)
{
    uint64_t aligned = (size + WINDOW_ALIGNMENT - 1) / WINDOW_ALIGNMENT * WINDOW_ALIGNMENT;
    uint64_t before_wrap = window->capacity - window->taken % window->capacity;
    uint64_t start = window->taken + (aligned > before_wrap ? before_wrap : 0);
    if (start + aligned - window->released > window->capacity)
        return false;
    window->taken = start + aligned;
    *place = (struct window_place){.offset = start % window->capacity, .end = window->taken};
    return true;
}

void window_release(struct window *window, const struct window_place *place)
{
    window->released = place->end;
}
