/* Whether other threads want the progress thread's core.
 *
 * A polling thread yields between turns. If a thread that computes takes the core, it keeps it for a whole
 * time slice, and an arrival can't cut that short as it could for a thread that sleeps. So after yields that
 * were slow to return, the loop sleeps instead of polling, for a period that grows while the core stays busy.
 * A slow yield counts only if there are more runnable threads than cores. */
#ifndef DTF_TRANSFER_CONTENTION_H
#define DTF_TRANSFER_CONTENTION_H

#include "base/clock.h"
#include "base/macros.h"

#include <stdbool.h>

/* Below any scheduler's time slice, and above the turn of a thread that only handles a tensor. */
#define CONTENTION_SLOW_YIELD_NS (500 * NS_PER_US)
#define CONTENTION_STRIKES 4 /* The slow yields in a row before the first period. */
#define CONTENTION_FIRST_PERIOD_NS (8 * NS_PER_MS)
#define CONTENTION_LONGEST_PERIOD_NS NS_PER_S
#define CONTENTION_GROWTH 8
/* The core counts as still busy if polling has lasted for less than this many times the slow yield. */
#define CONTENTION_CALM_FACTOR 4

/* All zeros is a core that is free. */
struct contention {
    unsigned strikes;
    uint64_t until;
    uint64_t period_ns;
    uint64_t polled_ns; /* Since the last slow yield. */
};

static inline bool contention_forbids_polling(const struct contention *contention, uint64_t now)
{
    return now < contention->until;
}

/* A turn that found nothing began at `began`, and its yield returned at `now`. */
static inline void contention_note_yield(struct contention *contention, uint64_t began, uint64_t now,
                                         bool (*cores_are_crowded)(void))
{
    uint64_t took = now - began;
    if (took < CONTENTION_SLOW_YIELD_NS) {
        contention->polled_ns += took;
        return;
    }
    if (contention->polled_ns >= CONTENTION_CALM_FACTOR * took || !cores_are_crowded()) {
        *contention = (struct contention){0};
        return;
    }
    contention->polled_ns = 0;
    contention->strikes = MIN(contention->strikes + 1, CONTENTION_STRIKES);
    if (contention->strikes < CONTENTION_STRIKES)
        return;
    contention->period_ns = MIN(MAX(contention->period_ns * CONTENTION_GROWTH, CONTENTION_FIRST_PERIOD_NS),
                                CONTENTION_LONGEST_PERIOD_NS);
    contention->until = now + contention->period_ns;
}

/* Whether the machine has more runnable threads than this one has cores. True if the kernel doesn't say. */
bool contention_cores_are_crowded(void);

#endif
