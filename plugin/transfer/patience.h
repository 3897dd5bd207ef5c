/* How long the progress thread polls before it sleeps.
 *
 * With little in flight, a caller is probably waiting for the next message, so polling pays. With bulk data
 * in flight, the device has work queued and a wake-up costs nothing, unless the device is so fast that it
 * runs dry meanwhile. The recent gaps between events tell which. */
#ifndef DTF_TRANSFER_PATIENCE_H
#define DTF_TRANSFER_PATIENCE_H

#include "base/clock.h"
#include "base/macros.h"

#include <stdbool.h>

#define PATIENCE_BULK_BYTES (64 * KIB)
#define PATIENCE_SHORT_GAP_NS (100 * NS_PER_US)
#define PATIENCE_MEMORY 4

struct patience {
    uint64_t poll_ns;
    uint64_t bulk_bytes;
    bool bulk_is_moving; /* If not, those bytes may be receives that wait for their tensors. */
    int short_gaps;      /* Minus the long gaps, clamped to PATIENCE_MEMORY either way. */
};

static inline void patience_note_gap(struct patience *patience, uint64_t gap_ns)
{
    int step = gap_ns < PATIENCE_SHORT_GAP_NS ? 1 : -1;
    patience->short_gaps = MAX(-PATIENCE_MEMORY, MIN(PATIENCE_MEMORY, patience->short_gaps + step));
}

static inline uint64_t patience_ns(const struct patience *patience)
{
    if (patience->bulk_bytes < PATIENCE_BULK_BYTES || !patience->bulk_is_moving)
        return patience->poll_ns;
    return patience->short_gaps > 0 ? MIN(patience->poll_ns, 2 * PATIENCE_SHORT_GAP_NS) : 0;
}

#endif
