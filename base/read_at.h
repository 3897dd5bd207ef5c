/* Reading a range of a file. */
#ifndef DTF_BASE_READ_AT_H
#define DTF_BASE_READ_AT_H

#include <errno.h>
#include <stdint.h>
#include <unistd.h>

/* Blocks. Returns how many bytes it read. If that is less than `size`, errno is the cause, or 0 at the end of
 * the file. */
static inline size_t read_at(int fd, uint64_t offset, void *to, size_t size)
{
    size_t done = 0;
    while (done < size) {
        errno = 0;
        ssize_t count = pread(fd, (char *)to + done, size - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            break;
    }
    return done;
}

#endif
