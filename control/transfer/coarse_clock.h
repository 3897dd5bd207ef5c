/* A time that costs nothing to read, for the ages of receives. It lags by up to COARSE_CLOCK_TICK_NS, and
 * does not tick while nobody reads it. Every function needs the scheduler's lock. */
#ifndef DTF_CONTROL_TRANSFER_COARSE_CLOCK_H
#define DTF_CONTROL_TRANSFER_COARSE_CLOCK_H

#include "base/clock.h"
#include "base/scheduler.h"

#define COARSE_CLOCK_TICK_NS (100 * NS_PER_MS)

/* All zeros is a clock. */
struct coarse_clock {
    uint64_t now; /* 0 once it is too old. */
    struct timer timer;
};

uint64_t coarse_clock_renew(struct coarse_clock *clock, struct scheduler *scheduler);
void coarse_clock_stop(struct coarse_clock *clock, struct scheduler *scheduler);

static inline uint64_t coarse_clock_now(struct coarse_clock *clock, struct scheduler *scheduler)
{
    return clock->now ? clock->now : coarse_clock_renew(clock, scheduler);
}

#endif
