/* Random bytes from the kernel, fit for a secret. */
#ifndef DTF_BASE_RANDOM_H
#define DTF_BASE_RANDOM_H

#include "base/error.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

/* `size` is at most 256. */
static inline dtf_code random_fill(void *data, size_t size, dtf_error *error)
{
    if (getrandom(data, size, 0) != (ssize_t)size)
        return error_set(error, DTF_INTERNAL, "getrandom: %s", strerror(errno));
    return DTF_OK;
}

#endif
