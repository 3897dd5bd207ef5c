#include "plugin/shm/segment.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

dtf_code segment_create(int *fd, dtf_error *error)
{
    *fd = memfd_create("dtf-shm", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd >= 0 && ftruncate(*fd, sizeof(struct segment)) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        return DTF_OK;
    error_format(error, DTF_RESOURCE_EXHAUSTED, "create shared memory: %s", strerror(errno));
    if (*fd >= 0)
        close(*fd);
    return DTF_RESOURCE_EXHAUSTED;
}

dtf_code segment_map(int fd, struct segment **segment, dtf_error *error)
{
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) != 0 ||
        status.st_size != sizeof **segment)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the shared memory is not sealed, or has the wrong size");
    void *mapped = mmap(NULL, sizeof **segment, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "map shared memory: %s", strerror(errno));
    /* A child of fork() has no part in the session. */
    madvise(mapped, sizeof **segment, MADV_DONTFORK);
    *segment = mapped;
    return DTF_OK;
}

void segment_unmap(struct segment *segment)
{
    munmap(segment, sizeof *segment);
}
