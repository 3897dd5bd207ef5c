/* Moving finished files from a staging folder to their paths in another, in a way that can be undone. */
#ifndef DTF_CLI_INSTALL_H
#define DTF_CLI_INSTALL_H

#include "checkpoint.h"

struct staged_name {
    char text[32];
};

/* The caller sets the first four fields, and zeroes the rest. */
struct install {
    int staging;
    int root;
    const char *const *targets; /* Within `root`, as checkpoint_add_file accepts them. */
    size_t count;
    struct install_step {
        uint8_t made_folders; /* Bit N: the path's part N was created for this file. */
        bool saved;           /* What was at the path before is in the staging folder. */
        bool placed;
    } steps[CHECKPOINT_MAX_FILES];
    uint16_t order[CHECKPOINT_MAX_FILES];
};

/* What the file with this index must be called in the staging folder. */
struct staged_name install_staged_name(size_t index);

/* All the old files leave before the first new one arrives, so whatever ends the process leaves no mix.
 * Follows no link, so nothing is written outside `root`. After a failure, call install_undo. */
dtf_code install_files(struct install *install, dtf_error *error);

/* Returns false if a replaced file could not be put back, and so is still in the staging folder. */
bool install_undo(const struct install *install);

/* Removes the staged files, and those that they replaced. */
void install_clear_staging(int staging, size_t count);

#endif
