/* The owners, modes and times of a copy's files and folders. */
#ifndef DTF_CONTROL_CHECKPOINT_ATTRIBUTES_H
#define DTF_CONTROL_CHECKPOINT_ATTRIBUTES_H

#include "control/checkpoint/layout.h"

mode_t attributes_umask(void);

/* The source's mode, no wider than the umask, nor than `old`, which is what it replaces, or NULL. */
mode_t attributes_mode(const struct target *target, const struct stat *old, mode_t umask);

bool attributes_match(const struct target *target, const struct stat *old, mode_t umask);

/* Gives `fd` the owner, group and access lists of `old`, which is at `path` in `folder`, as far as this
 * process may. Where it may not, takes from `*mode` what another group would gain, and returns false. */
bool attributes_inherit(int fd, int folder, const char *path, const struct stat *old, mode_t *mode);

/* Sets the mode, and the target's time. A file system that has neither is no failure. False with errno set.
 */
bool attributes_set(int fd, const struct target *target, mode_t mode);

#endif
