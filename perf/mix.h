/* Tensors of several sizes in turn, as a model has them. */
#ifndef DTF_PERF_MIX_H
#define DTF_PERF_MIX_H

#include <stddef.h>
#include <stdint.h>

#define MIX_MAX_SIZES 1024

/* An empty mix leaves every tensor at the run's one `size`. */
struct mix {
    size_t count;
    uint64_t sizes[MIX_MAX_SIZES];
};

static inline uint64_t mix_size_at(const struct mix *mix, uint64_t size, uint64_t step)
{
    return mix->count ? mix->sizes[step % mix->count] : size;
}

uint64_t mix_largest(const struct mix *mix, uint64_t size);

/* The bytes of `steps` tensors from `first_step`. */
double mix_bytes(const struct mix *mix, uint64_t size, uint64_t first_step, uint64_t steps);

/* Not for an empty mix. */
uint64_t mix_mean(const struct mix *mix);

#endif
