/* Time, in nanoseconds on CLOCK_MONOTONIC. */
#ifndef DTF_BASE_CLOCK_H
#define DTF_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define CLOCK_NEVER UINT64_MAX

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline struct timespec clock_timespec(uint64_t ns)
{
    struct timespec time = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    return time;
}

/* The time after a timeout, or 0 for none, which a timeout of over a century is too. */
static inline uint64_t deadline_after(uint64_t timeout_ms)
{
    return timeout_ms == 0 || timeout_ms > UINT64_C(1) << 42 ? 0 : clock_now() + timeout_ms * NS_PER_MS;
}

static inline double clock_seconds_since(uint64_t start)
{
    return (double)(clock_now() - start) / 1e9;
}

#endif
