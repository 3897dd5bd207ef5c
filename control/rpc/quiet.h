/* Counting a peer's silence over gRPC, in the RPC thread's ticks. A client with calls under way pings at
 * every other tick, unless other calls go both ways, so each end hears from a live peer. */
#ifndef DTF_CONTROL_RPC_QUIET_H
#define DTF_CONTROL_RPC_QUIET_H

#include "base/macros.h"
#include "base/silence.h"
#include "control/rpc/rpc.h"

/* From here on a ping has been missed. */
#define QUIET_OVERDUE_MS (3 * RPC_TICK_MS)

/* Takes what router_note_silence takes. */
typedef void (*quiet_report_fn)(void *context, const char *task, uint64_t silent_ms, bool heard);

struct quiet_policy {
    uint32_t timeout_ms;
    quiet_report_fn report; /* Must not block. May be NULL. */
    void *context;
};

/* All zeros is a peer that isn't silent. */
struct quiet {
    bool heard; /* Since the last tick. Its owner sets this. */
    uint64_t ms;
};

/* For a peer from which nothing is expected any more. */
static inline void quiet_reset(struct quiet *quiet, const struct quiet_policy *policy, const char *task)
{
    if (quiet->ms >= SILENCE_REPORT_MS && policy->report)
        policy->report(policy->context, task, 0, quiet->heard);
    *quiet = (struct quiet){0};
}

/* True if the peer is to be given up. */
static inline bool quiet_tick(struct quiet *quiet, const struct quiet_policy *policy, const char *task)
{
    if (quiet->heard) {
        quiet_reset(quiet, policy, task);
        return false;
    }
    quiet->ms += RPC_TICK_MS;
    if (quiet->ms >= SILENCE_REPORT_MS && policy->report)
        policy->report(policy->context, task, quiet->ms, false);
    return quiet->ms >= MAX(policy->timeout_ms, QUIET_OVERDUE_MS);
}

#endif
