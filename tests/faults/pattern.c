#include "tests/faults/pattern.h"

#include "tests/control/fixture.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* No power of two is a multiple of it, so an offset that wraps changes the bytes. */
#define BLOCK (4 * MIB + 64 * KIB)
#define OWN_BLOCK_EVERY 48
#define SHARED_SEED UINT64_MAX

_Static_assert(4 * GIB / BLOCK % OWN_BLOCK_EVERY == 0, "the block with the 4 GiB mark has its own pages");

static bool is_own(size_t at, size_t size)
{
    return at / BLOCK % OWN_BLOCK_EVERY == 0 || size - at <= BLOCK;
}

/* The second block stands for all that share their pages. */
static bool is_distinct(size_t at, size_t size)
{
    return is_own(at, size) || at == BLOCK;
}

static void fill_block(void *block, size_t at, size_t size)
{
    fill(block, MIN(BLOCK, size - at), is_own(at, size) ? at : SHARED_SEED);
}

void *pattern_map(size_t size)
{
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        return NULL;
    int fd = memfd_create("pattern", MFD_CLOEXEC);
    bool mapped = fd >= 0 && ftruncate(fd, BLOCK) == 0;
    for (size_t at = 0; mapped && at < size; at += BLOCK)
        mapped = is_own(at, size) ||
                 mmap(data + at, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED;
    if (fd >= 0)
        close(fd);
    if (!mapped)
        pattern_unmap(data, size);
    return mapped ? data : NULL;
}

void pattern_unmap(void *data, size_t size)
{
    munmap(data, size);
}

void pattern_write(void *data, size_t size)
{
    for (size_t at = 0; at < size; at += BLOCK)
        if (is_distinct(at, size))
            fill_block((char *)data + at, at, size);
}

bool pattern_matches(const void *data, size_t size)
{
    void *expected = malloc(MIN(BLOCK, size));
    bool same = expected != NULL;
    for (size_t at = 0; same && at < size; at += BLOCK) {
        if (!is_distinct(at, size))
            continue;
        fill_block(expected, at, size);
        same = memcmp((const char *)data + at, expected, MIN(BLOCK, size - at)) == 0;
    }
    free(expected);
    return same;
}
