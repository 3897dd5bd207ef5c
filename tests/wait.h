/* Waiting for a condition that nothing signals. */
#ifndef DTF_TESTS_WAIT_H
#define DTF_TESTS_WAIT_H

#include "base/clock.h"
#include "base/macros.h"
#include "tests/test.h"

#include <errno.h>
#include <stdbool.h>

/* How long a test waits for anything. Only a test that fails waits this long, so it is generous. */
#define PATIENCE_MS 60000
#define WAIT_FOREVER UINT64_MAX
#define WAIT_LONGEST_PAUSE_MS 100

/* For a pause that is itself the stimulus, or that shows that nothing happens. Say which in a comment. */
static inline void sleep_ms(unsigned ms)
{
    struct timespec left = clock_timespec(ms * NS_PER_MS);
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

/* The pauses grow, so that a short wait ends promptly and a long one leaves the cores to what it waits for.
 */
static inline bool wait_a_little(uint64_t *waited_ms, uint64_t limit_ms)
{
    if (*waited_ms >= limit_ms)
        return false;
    unsigned pause_ms = (unsigned)MIN(1 + *waited_ms / 16, WAIT_LONGEST_PAUSE_MS);
    sleep_ms(pause_ms);
    *waited_ms += pause_ms;
    return true;
}

/* Evaluates the condition until it holds, and tells whether it did. Only the pauses in between count towards
 * the limit, so a stall of the machine doesn't use it up. */
#define eventually_within(limit_ms, condition)                                                               \
    __extension__({                                                                                          \
        uint64_t waited_so_far_ms = 0;                                                                       \
        bool came_true;                                                                                      \
        while (!(came_true = (condition)) && wait_a_little(&waited_so_far_ms, limit_ms))                     \
            continue;                                                                                        \
        came_true;                                                                                           \
    })

#define eventually(condition) eventually_within(PATIENCE_MS, condition)

#define assert_eventually(condition)                                                                         \
    do {                                                                                                     \
        if (!eventually(condition))                                                                          \
            fail_msg("never came true: %s", #condition);                                                     \
    } while (0)

#endif
