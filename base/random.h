/* Random bytes from the kernel. */
#ifndef DTF_BASE_RANDOM_H
#define DTF_BASE_RANDOM_H

#include "base/clock.h"
#include "base/error.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* Fit for a secret. `size` is at most 256. */
static inline dtf_code random_fill(void *data, size_t size, dtf_error *error)
{
    if (getrandom(data, size, 0) != (ssize_t)size)
        return error_set(error, DTF_INTERNAL, "getrandom: %s", strerror(errno));
    return DTF_OK;
}

/* Tells one process or node from another, so the clock will do while the kernel has no entropy. Never 0. */
static inline uint64_t random_id(void)
{
    uint64_t id;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) != sizeof id)
        id = clock_now() ^ ((uint64_t)getpid() << 40);
    return id ? id : 1;
}

#endif
