/* How long the progress thread polls before it sleeps.
 *
 * With little in flight, a caller is probably waiting for the next message, so polling pays. With bulk data
 * in flight, the device has work queued and a wake-up costs nothing, unless the device is so fast that it
 * runs dry meanwhile. The recent gaps between events tell which. */
#ifndef DTF_TRANSFER_POLL_POLICY_H
#define DTF_TRANSFER_POLL_POLICY_H

#include "base/clock.h"
#include "base/macros.h"

#include <stdbool.h>

#define POLL_BULK_BYTES (64 * KIB)
#define POLL_SHORT_GAP_NS (100 * NS_PER_US)
#define POLL_GAP_HISTORY 4

struct poll_policy {
    uint64_t poll_ns;
    uint64_t bulk_bytes;
    bool bulk_is_moving; /* If not, those bytes may be receives that wait for their tensors. */
    int short_gaps;      /* Minus the long gaps, clamped to POLL_GAP_HISTORY either way. */
};

static inline void poll_policy_note_gap(struct poll_policy *policy, uint64_t gap_ns)
{
    int step = gap_ns < POLL_SHORT_GAP_NS ? 1 : -1;
    policy->short_gaps = MAX(-POLL_GAP_HISTORY, MIN(POLL_GAP_HISTORY, policy->short_gaps + step));
}

static inline uint64_t poll_policy_ns(const struct poll_policy *policy)
{
    if (policy->bulk_bytes < POLL_BULK_BYTES || !policy->bulk_is_moving)
        return policy->poll_ns;
    return policy->short_gaps > 0 ? MIN(policy->poll_ns, 2 * POLL_SHORT_GAP_NS) : 0;
}

#endif
