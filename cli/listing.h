/* Which of a folder's files belong to the checkpoint in it. */
#ifndef DTF_CLI_LISTING_H
#define DTF_CLI_LISTING_H

#include "checkpoint.h"

struct listing {
    size_t count;
    char **paths; /* Within the folder: the shallowest first, then by name. */
};

/* Lists safetensors files and small companions. Follows links to files, but not to folders. Hidden entries
 * are left out silently, and any others with a note on standard error. The caller frees the listing even on
 * failure. */
dtf_code listing_read(int folder, struct listing *listing, dtf_error *error);

bool listing_is_safetensors(const char *path);
bool listing_is_index(const char *path);

void listing_free(struct listing *listing);

#endif
