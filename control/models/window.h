/* The bytes that a reader has asked for and not yet used, as places in a ring. They are given back in the
 * order in which they were taken. */
#ifndef DTF_CONTROL_MODELS_WINDOW_H
#define DTF_CONTROL_MODELS_WINDOW_H

#include <stdbool.h>
#include <stdint.h>

#define WINDOW_ALIGNMENT 64

/* The capacity is a multiple of WINDOW_ALIGNMENT. The other fields start at 0, and only grow. */
struct window {
    uint64_t capacity;
    uint64_t taken;
    uint64_t released;
};

struct window_place {
    uint64_t offset;
    uint64_t end; /* For window_release. */
};

/* Takes `size` contiguous bytes, or returns false. An empty window has room for half its capacity. */
bool window_take(struct window *window, uint64_t size, struct window_place *place);

void window_release(struct window *window, const struct window_place *place);

#endif
