#include "mix.h"

#include <sys/param.h>

uint64_t mix_largest(const struct mix *mix, uint64_t size)
{
    for (size_t i = 0; i < mix->count; i++)
        size = MAX(size, mix->sizes[i]);
    return size;
}

double mix_bytes(const struct mix *mix, uint64_t size, uint64_t first_step, uint64_t steps)
{
    uint64_t period = MAX(mix->count, 1);
    double bytes = 0;
    for (uint64_t i = 0; i < period; i++) {
        uint64_t turns = steps / period + (i < steps % period);
        bytes += (double)turns * (double)mix_size_at(mix, size, first_step + i);
    }
    return bytes;
}

uint64_t mix_mean(const struct mix *mix)
{
    return (uint64_t)(mix_bytes(mix, 0, 0, mix->count) / (double)mix->count);
}
