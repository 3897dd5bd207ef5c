/* The ends of more operations than could each have an outcome. */
#ifndef DTF_TESTS_WORKER_TALLY_H
#define DTF_TESTS_WORKER_TALLY_H

#include "tests/control/fixture.h"

#include <stdatomic.h>

/* The context of on_counted. */
struct tally {
    dtf_code expected;
    atomic_uint ended, unexpected;
    dtf_error first_unexpected;
};

static inline void on_counted(void *context, const dtf_error *error)
{
    struct tally *tally = context;
    if ((error ? error->code : DTF_OK) != tally->expected && tally->unexpected++ == 0 && error)
        tally->first_unexpected = *error;
    tally->ended++;
}

/* Its patience starts again with each operation that ends. */
static inline void await_tally(struct tally *tally, unsigned count)
{
    unsigned seen = tally->ended;
    while (seen < count && eventually(tally->ended > seen))
        seen = tally->ended;
    assert_int_equal(tally->ended, count);
    if (tally->unexpected > 0)
        fail_msg("%u did not end with code %d: %s", tally->unexpected, tally->expected,
                 tally->first_unexpected.message);
}

#endif
