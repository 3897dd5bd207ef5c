/* The eager clients that know this run of the node. A client that finds its context missing takes the node
 * for restarted, and reads its device anew. Not thread-safe. */
#ifndef DTF_CONTROL_TENSORFLOW_CONTEXTS_H
#define DTF_CONTROL_TENSORFLOW_CONTEXTS_H

#include <stddef.h>
#include <stdint.h>

/* A client that dies closes nothing, so past this the context that was used longest ago is forgotten. */
#define MAX_CONTEXTS 4096

struct context {
    uint64_t id, view;
};

/* All zeros is none. */
struct contexts {
    size_t count;
    struct context by_last_use[MAX_CONTEXTS];
};

/* NULL if it is unknown. Valid until the next call. */
struct context *contexts_use(struct contexts *contexts, uint64_t id);

void contexts_open(struct contexts *contexts, struct context context);

/* Leaves a context that has a later view, which the client has opened in place of the one that it closes. */
void contexts_close(struct contexts *contexts, struct context context);

#endif
