/* What a served path holds: which entries belong to it, and where its links may lead. */
#ifndef DTF_CONTROL_CHECKPOINT_LISTING_H
#define DTF_CONTROL_CHECKPOINT_LISTING_H

#include "control/checkpoint/left_out.h"
#include "control/checkpoint/tree.h"

struct listing {
    /* The folder that the paths are within. For a single file that is AT_FDCWD, and its path is absolute. */
    int root;
    struct tree tree;    /* A link has its target's status. */
    uint64_t changed_ms; /* The latest ctime. */
};

/* The caller frees the listing even after a failure. Blocks. */
dtf_code listing_read(const char *path, const struct left_out *rules, bool follow_links,
                      struct listing *listing, dtf_error *error);

/* Whether a file shows no sign of having been written. A writer can put the mtime back, but not the ctime.
 * That also moves with chmod, chown, ln and rm, so it counts only if they have left no trace. */
bool listing_file_is_untouched(const struct stat *before, const struct stat *now);

/* The path of an entry in which they differ, or NULL. With `contents_only`, what is left out, modes and the
 * folders' times don't count. */
const char *listing_difference(const struct listing *a, const struct listing *b, bool contents_only);

void listing_free(struct listing *listing);

#endif
