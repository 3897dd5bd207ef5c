/* The part that keeps a node's registered memory: its own allocator, files, and its callers' regions. */
#ifndef DTF_CONTROL_MEMORY_MEMORY_H
#define DTF_CONTROL_MEMORY_MEMORY_H

#include "control/memory/arena.h"
#include "control/part.h"

extern const struct part memory_part;

struct arena *memory_arena(const struct memory *memory);

/* A caller's own regions. The first two block. Errors give the cause only. */
dtf_code memory_register(struct memory *memory, const dtf_buffer *region, dtf_error *error);
dtf_code memory_unregister(struct memory *memory, void *data, dtf_error *error);
/* Fails if any of those bytes were registered for sending alone. Under any lock of a later part. */
dtf_code memory_check_receivable(struct memory *memory, void *data, uint64_t size, dtf_error *error);

#endif
