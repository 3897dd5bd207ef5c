/* Structs that begin with their size, and may have been compiled against another version of a header. */
#ifndef DTF_BASE_SIZED_H
#define DTF_BASE_SIZED_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Whether the caller gave a struct, but left out its size. */
static inline bool sized_is_unset(const void *theirs)
{
    return theirs && *(const uint32_t *)theirs == 0;
}

static inline dtf_code refuse_unsized(const char *action, const char *what, dtf_error *error)
{
    return error_set(error, DTF_INVALID_ARGUMENT,
                     "%s: struct_size is missing from the %s; set it to the struct's sizeof", action, what);
}

/* For a call whose args lack their struct_size or `field`, or whose callback is NULL. */
static inline dtf_code refuse_args(const char *action, const void *args, const char *field, dtf_error *error)
{
    if (sized_is_unset(args))
        return refuse_unsized(action, "args", error);
    return error_set(error, DTF_INVALID_ARGUMENT, "%s: the callback, the args or their %s is NULL", action,
                     field);
}

/* Copies the caller's struct into ours. Fields that the caller's lacks become zero, and all if it is NULL. */
static inline void sized_read(void *ours, size_t our_size, const void *theirs)
{
    uint32_t their_size = 0;
    if (theirs)
        memcpy(&their_size, theirs, sizeof their_size);
    if (their_size >= our_size) {
        memcpy(ours, theirs, our_size);
        return;
    }
    memset(ours, 0, our_size);
    if (theirs)
        memcpy(ours, theirs, their_size);
}

/* The caller's struct itself if it has all of our fields, else a copy in `ours`. */
static inline const void *sized_view(void *ours, size_t our_size, const void *theirs)
{
    uint32_t their_size;
    memcpy(&their_size, theirs, sizeof their_size);
    if (their_size >= our_size)
        return theirs;
    sized_read(ours, our_size, theirs);
    return ours;
}

/* Fills the caller's struct from ours, as far as its struct_size, which is kept. */
static inline void sized_write(void *theirs, const void *ours, size_t our_size)
{
    uint32_t their_size;
    memcpy(&their_size, theirs, sizeof their_size);
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, their_size < our_size ? their_size : our_size);
    memcpy(theirs, &their_size, sizeof their_size);
}

#endif
