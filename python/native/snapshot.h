/* A copy of a version's tensors, in one mapping that is registered for sending only. No function needs the
 * GIL. */
#ifndef DTF_PYTHON_SNAPSHOT_H
#define DTF_PYTHON_SNAPSHOT_H

#include "python/native/arrays.h"
#include "python/native/call.h"

/* All zeros is one without memory. */
struct snapshot {
    char *data;
    size_t size;
    bool was_filled;
};

/* Copies the tensors that are not dense, and with `all` the others too, and points each to its copy. Keeps
 * the snapshot's memory if it has the right size. A failure is left in the call. */
void snapshot_take(struct snapshot *snapshot, struct arrays *arrays, bool all, struct call *call);

/* `node` is NULL once it has been destroyed. */
void snapshot_free(struct snapshot *snapshot, dtf_node *node);

#endif
