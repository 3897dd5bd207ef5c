/* What a peer lends to its two sides, the fetcher and the replier. */
#ifndef DTF_TRANSFER_SIDE_H
#define DTF_TRANSFER_SIDE_H

#include "plugin/transfer/counter.h"
#include "plugin/transfer/engine.h"

struct peer_tally {
    struct counter bytes_sent;
    struct counter bytes_received;
    struct counter tensors_sent;
    struct counter tensors_received;
    struct counter copied_bytes;
    struct counter round_trips;
    struct counter messages_sent;
};

struct side {
    dtf_plugin *engine;
    const char *name;
    void *host_context;
    /* Schedule it when there is something to send, or one thing less that keeps the peer alive. */
    struct loop_work pump;
    /* Ends the session. The sides hear of it later, never from within the call. */
    void (*fail)(struct side *side, const dtf_error *cause);
    struct peer_tally tally;
};

static inline void side_wake(struct side *side)
{
    loop_schedule(side->engine->loop, &side->pump);
}

#endif
