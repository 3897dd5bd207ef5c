/* A pull's new files, while they are out of sight: one temporary file, or a temporary folder with the
 * source's folders in it. */
#ifndef DTF_CONTROL_CHECKPOINT_STAGING_H
#define DTF_CONTROL_CHECKPOINT_STAGING_H

#include "control/checkpoint/destination.h"
#include "control/checkpoint/temporary.h"

struct staging {
    struct destination *destination;
    struct temporary temporary;
    const struct target *target; /* The file that is open, or NULL. */
    int fd;
    uint64_t files;
    double reserving_seconds;
};

/* Makes the temporary folder, unless there is one. */
dtf_code staging_make_folders(struct staging *staging, dtf_error *error);

/* Fails if the file system clearly lacks room for that much. */
dtf_code staging_check_room(const struct staging *staging, uint64_t size, dtf_error *error);

/* One file at a time: creates it with its space reserved, writes it, and gives it its attributes. */
dtf_code staging_begin(struct staging *staging, const struct target *target, dtf_error *error);
dtf_code staging_write(struct staging *staging, uint64_t offset, const void *data, size_t size,
                       dtf_error *error);
dtf_code staging_end(struct staging *staging, dtf_error *error);

/* Blocks until the files are on the disk. */
dtf_code staging_flush(const struct staging *staging, dtf_error *error);

/* Removes what is left. */
void staging_discard(struct staging *staging);

/* Reads bytes that have been written. Any thread, until the commit. */
bool staging_read(const struct staging *staging, const struct target *target, uint64_t offset, void *room,
                  size_t size);

#endif
