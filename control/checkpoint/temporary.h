/* A pull's temporary files and folders. Each is named for its destination and is locked while its pull lives,
 * so that a later pull can tell which ones a killed pull has left. These return -1 or false with errno set.
 */
#ifndef DTF_CONTROL_CHECKPOINT_TEMPORARY_H
#define DTF_CONTROL_CHECKPOINT_TEMPORARY_H

#include <stdbool.h>

#define TEMPORARY_NAME_SIZE 48

/* TEMPORARY_NONE until it is made. */
struct temporary {
    int base; /* The folder that it is in. Not its own to close. */
    int fd;
    char name[TEMPORARY_NAME_SIZE]; /* Empty while it has none. */
};

#define TEMPORARY_NONE ((struct temporary){.base = -1, .fd = -1})

/* Only its user can read it. A file has no name where the file system allows that. */
bool temporary_make(struct temporary *temporary, int base, const char *destination, bool is_folder);

/* Gives a file its name, if it has none. */
bool temporary_name(struct temporary *temporary, const char *destination);

/* Removes what has its name now, with all that is in it. Empty the name first to keep that. */
void temporary_discard(struct temporary *temporary);

/* Removes those for that destination whose pulls have died. */
void temporary_clear_stale(int base, const char *destination);

#endif
