/* What the fuzz targets share: libFuzzer's entry, and a check that it reports as a crash. */
#ifndef DTF_TESTS_FUZZ_FUZZ_H
#define DTF_TESTS_FUZZ_FUZZ_H

#include <dtf/plugin.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

static inline _Noreturn void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    abort();
}

/* Zeroed, and never NULL. */
static inline void *fuzz_alloc(size_t size)
{
    void *memory = calloc(1, size ? size : 1);
    require(memory);
    return memory;
}

static inline bool lies_within(dtf_bytes part, const uint8_t *data, size_t size)
{
    uintptr_t offset = (uintptr_t)part.data - (uintptr_t)data;
    return part.size == 0 || (offset <= size && part.size <= size - offset);
}

static inline bool same_bytes(dtf_bytes a, dtf_bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

#endif
