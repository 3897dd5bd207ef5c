#include "control/tensorflow/contexts.h"

#include <string.h>

static void remove_at(struct contexts *contexts, size_t index)
{
    struct context *at = &contexts->by_last_use[index];
    memmove(at, at + 1, (--contexts->count - index) * sizeof *at);
}

static struct context *append(struct contexts *contexts, struct context context)
{
    if (contexts->count == MAX_CONTEXTS)
        remove_at(contexts, 0);
    contexts->by_last_use[contexts->count] = context;
    return &contexts->by_last_use[contexts->count++];
}

struct context *contexts_use(struct contexts *contexts, uint64_t id)
{
    for (size_t i = contexts->count; i-- > 0;) {
        struct context context = contexts->by_last_use[i];
        if (context.id == id) {
            remove_at(contexts, i);
            return append(contexts, context);
        }
    }
    return NULL;
}

void contexts_open(struct contexts *contexts, struct context context)
{
    struct context *known = contexts_use(contexts, context.id);
    if (known)
        *known = context;
    else
        append(contexts, context);
}

void contexts_close(struct contexts *contexts, struct context context)
{
    const struct context *known = contexts_use(contexts, context.id);
    if (known && known->view <= context.view)
        contexts->count--;
}
