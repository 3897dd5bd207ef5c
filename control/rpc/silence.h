/* Counting a peer's silence over gRPC, in the RPC thread's ticks. A client with calls under way pings at
 * every other tick, unless other calls go both ways, so each end hears from a live peer. */
#ifndef DTF_CONTROL_RPC_SILENCE_H
#define DTF_CONTROL_RPC_SILENCE_H

#include "base/macros.h"
#include "base/silence.h"
#include "control/rpc/rpc.h"

/* From here on a ping has been missed. */
#define SILENCE_OVERDUE_MS (3 * RPC_TICK_MS)

/* Takes what router_note_silence takes. */
typedef void (*silence_report_fn)(void *context, const char *task, uint64_t silent_ms, bool heard);

struct silence_policy {
    uint32_t timeout_ms;
    silence_report_fn report; /* Must not block. May be NULL. */
    void *context;
};

/* All zeros is a peer that isn't silent. */
struct silence {
    bool heard; /* Since the last tick. Its owner sets this. */
    uint64_t ms;
};

/* For a peer from which nothing is expected any more. */
static inline void silence_reset(struct silence *silence, const struct silence_policy *policy,
                                 const char *task)
{
    if (silence->ms >= SILENCE_REPORT_MS && policy->report)
        policy->report(policy->context, task, 0, silence->heard);
    *silence = (struct silence){0};
}

/* True if the peer is to be given up. */
static inline bool silence_tick(struct silence *silence, const struct silence_policy *policy,
                                const char *task)
{
    if (silence->heard) {
        silence_reset(silence, policy, task);
        return false;
    }
    silence->ms += RPC_TICK_MS;
    if (silence->ms >= SILENCE_REPORT_MS && policy->report)
        policy->report(policy->context, task, silence->ms, false);
    return silence->ms >= MAX(policy->timeout_ms, SILENCE_OVERDUE_MS);
}

#endif
