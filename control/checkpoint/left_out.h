/* What is no part of a checkpoint. It is not served, not accepted, and stays in a destination. */
#ifndef DTF_CONTROL_CHECKPOINT_LEFT_OUT_H
#define DTF_CONTROL_CHECKPOINT_LEFT_OUT_H

#include "control/credential_paths.h"

#include <dtf/error.h>

#include <stddef.h>
#include <sys/stat.h>

#define LEFT_OUT_MAX_PATTERNS 1024
#define TEMPORARY_PREFIX ".dtf-partial-"

/* Starts zeroed. */
struct left_out {
    char *patterns[LEFT_OUT_MAX_PATTERNS];
    size_t pattern_count;
    struct stat secrets[6]; /* Three files, and the links by which they were named. */
    size_t secret_count;
};

/* Adds copies. A pattern with a slash is for whole paths, and one without for any name in a path. */
dtf_code left_out_add_patterns(struct left_out *rules, const char *const *patterns, size_t count,
                               dtf_error *error);

/* Looks up the node's token and key files, and the user's own token, as they are now. */
void left_out_find_secrets(struct left_out *rules, const struct credential_paths *credentials);

/* For a path within the folder. The folders above it are not looked at. */
bool left_out_has_path(const struct left_out *rules, const char *path);

bool left_out_is_secret(const struct left_out *rules, const struct stat *status);

/* The same for the path and for each folder above it. */
bool left_out_hides(const struct left_out *rules, const char *path);

void left_out_free(struct left_out *rules);

#endif
