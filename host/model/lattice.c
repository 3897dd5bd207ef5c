#include "host/model/lattice.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t lattice_size(const struct lattice *lattice)
{
    uint64_t size = lattice->run;
    for (uint32_t i = 0; i < lattice->rank; i++)
        size *= lattice->axes[i].count;
    return size;
}

uint64_t lattice_locate(const struct lattice *lattice, uint64_t at, uint64_t *left)
{
    uint64_t runs = at / lattice->run, within = at % lattice->run, place = lattice->start + within;
    for (const struct lattice_axis *axis = lattice->axes; axis < lattice->axes + lattice->rank; axis++) {
        place += runs % axis->count * axis->stride;
        runs /= axis->count;
    }
    *left = lattice->run - within;
    return place;
}

uint64_t lattice_count_before(const struct lattice *lattice, uint64_t place)
{
    uint64_t low = 0, high = lattice_size(lattice), left;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (lattice_locate(lattice, middle, &left) < place)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void lattice_format(const struct lattice *lattice, char text[LATTICE_TEXT_SIZE])
{
    int at = snprintf(text, LATTICE_TEXT_SIZE, "/%" PRIx64 "/%" PRIx64, lattice->start, lattice->run);
    for (const struct lattice_axis *axis = lattice->axes; axis < lattice->axes + lattice->rank; axis++)
        at += snprintf(text + at, LATTICE_TEXT_SIZE - (size_t)at, "/%" PRIx64 "/%" PRIx64, axis->count,
                       axis->stride);
}

static bool read_number(char **at, uint64_t *number)
{
    if (**at != '/')
        return false;
    *number = strtoull(*at + 1, at, 16);
    return *number <= INT64_MAX;
}

bool lattice_parse(dtf_bytes bytes, struct lattice *lattice, uint64_t *extent)
{
    char text[LATTICE_TEXT_SIZE] = "", *at = text;
    if (bytes.size == 0 || bytes.size >= sizeof text)
        return false;
    memcpy(text, bytes.data, bytes.size);
    if (!read_number(&at, &lattice->start) || !read_number(&at, &lattice->run) || lattice->run == 0)
        return false;
    *extent = lattice->run;
    for (lattice->rank = 0; *at && lattice->rank < LATTICE_MAX_RANK; lattice->rank++) {
        struct lattice_axis *axis = &lattice->axes[lattice->rank];
        if (!read_number(&at, &axis->count) || !read_number(&at, &axis->stride) || axis->count == 0 ||
            axis->stride < *extent || axis->count > INT64_MAX / axis->stride)
            return false;
        *extent += (axis->count - 1) * axis->stride;
    }
    return !*at;
}
