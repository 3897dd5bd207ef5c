/* The buckets of dtf_latency. */
#ifndef DTF_BASE_LATENCY_H
#define DTF_BASE_LATENCY_H

#include "base/clock.h"

#include <dtf/plugin.h>

/* Rounds up, and is never 0. */
static inline uint64_t latency_us(uint64_t ns)
{
    return ns / NS_PER_US + 1;
}

static inline unsigned latency_bucket(uint64_t us)
{
    unsigned bucket = 63 - (unsigned)__builtin_clzll(2 * us - 1);
    return bucket < DTF_LATENCY_BUCKETS ? bucket : DTF_LATENCY_BUCKETS - 1;
}

#endif
