/* Structs that begin with their size, and may have been compiled against another version of a header. */
#ifndef DTF_BASE_SIZED_H
#define DTF_BASE_SIZED_H

#include <stdint.h>
#include <string.h>

/* Copies the caller's struct into ours. Fields that the caller's lacks become zero. */
static inline void sized_read(void *ours, size_t our_size, const void *theirs)
{
    uint32_t their_size;
    memcpy(&their_size, theirs, sizeof their_size);
    if (their_size >= our_size) {
        memcpy(ours, theirs, our_size);
        return;
    }
    memset(ours, 0, our_size);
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
