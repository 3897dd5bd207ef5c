#include "control/transfer/coarse_clock.h"

#include "base/macros.h"

static void forget(struct timer *timer)
{
    CONTAINER_OF(timer, struct coarse_clock, timer)->now = 0;
}

uint64_t coarse_clock_renew(struct coarse_clock *clock, struct scheduler *scheduler)
{
    uint64_t now = clock_now();
    if (scheduler_arm(scheduler, &clock->timer, now + COARSE_CLOCK_TICK_NS, forget))
        clock->now = now;
    return now;
}

void coarse_clock_stop(struct coarse_clock *clock, struct scheduler *scheduler)
{
    if (clock->now)
        scheduler_disarm(scheduler, &clock->timer);
    clock->now = 0;
}
