/* Where the bytes of a rectangular part of a tensor lie in the whole: equal runs at regular distances. The
 * runs, end to end, are the part's "stream". */
#ifndef DTF_HOST_MODEL_LATTICE_H
#define DTF_HOST_MODEL_LATTICE_H

#include <dtf/plugin.h>

#include <stdbool.h>

#define LATTICE_MAX_RANK 7
#define LATTICE_TEXT_SIZE ((2 + 2 * LATTICE_MAX_RANK) * sizeof "/0123456789abcdef")

struct lattice {
    uint64_t start, run; /* The run is above 0. */
    uint32_t rank;       /* 0 for a single run. */
    struct lattice_axis {
        uint64_t count, stride;
    } axes[LATTICE_MAX_RANK]; /* The innermost first. */
};

/* Of the stream. */
uint64_t lattice_size(const struct lattice *lattice);

/* Where the stream's byte `at` lies. `left` becomes what remains of its run. */
uint64_t lattice_locate(const struct lattice *lattice, uint64_t at, uint64_t *left);

/* How many of the stream's bytes lie before `place`. */
uint64_t lattice_count_before(const struct lattice *lattice, uint64_t place);

/* The start, the run, and each axis's count and stride, in hexadecimal. A slash leads each. */
void lattice_format(const struct lattice *lattice, char text[LATTICE_TEXT_SIZE]);

/* Accepts only runs that ascend without overlap. `extent` is from the first byte to past the last. */
bool lattice_parse(dtf_bytes text, struct lattice *lattice, uint64_t *extent);

#endif
