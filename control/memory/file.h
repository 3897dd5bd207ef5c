/* Files that tensors are published from. */
#ifndef DTF_CONTROL_MEMORY_FILE_H
#define DTF_CONTROL_MEMORY_FILE_H

#include "control/memory/memory.h"

#include <dtf/memory.h>

enum file_pinning {
    FILE_PIN_NOW,
    FILE_PIN_SOON, /* In the background. Until then it is read piece by piece. */
    FILE_PIN_NEVER
};

/* As dtf_file_open. */
dtf_code file_open(struct memory *memory, int fd, const char *name, enum file_pinning pinning,
                   dtf_file **file, dtf_error *error);

/* The bytes at `offset`, if they lie inside the file and it is this node's. */
dtf_code file_slice(const dtf_file *file, const struct memory *memory, uint64_t offset, uint64_t size,
                    dtf_buffer *buffer, dtf_error *error);

/* Adds a reference, which dtf_file_close drops. */
void file_retain(dtf_file *file);

/* Fails with DTF_DATA_LOSS once the file has been truncated or rewritten. */
dtf_code file_check(const dtf_file *file, dtf_error *error);
bool file_check_may_block(const dtf_file *file);

#endif
