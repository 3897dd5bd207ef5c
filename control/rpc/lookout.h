/* gRPC keeps a call that waits for its peer waiting, whatever the reason that it can't connect. A lookout
 * ends such a call with DTF_UNAUTHENTICATED if the reason is TLS credentials that don't match. */
#ifndef DTF_CONTROL_RPC_LOOKOUT_H
#define DTF_CONTROL_RPC_LOOKOUT_H

#include "control/rpc/rpc.h"

struct credentials;
struct lookout;

/* All of it must last until `on_ended`. */
struct lookout_setup {
    struct rpc *rpc;
    const struct credentials *credentials;
    const char *target;  /* As the channel was opened with. */
    const char *address; /* "HOST:PORT" */
    grpc_channel *channel;
    grpc_call *call;
    /* Runs once, on the RPC thread, when the channel has connected or after lookout_stop. */
    void (*on_ended)(void *context);
    void *context;
};

/* False, with nothing started, if the channel is connected or memory ran out. `*lookout` is set before any
 * event, and is valid until on_ended. */
bool lookout_start(const struct lookout_setup *setup, struct lookout **lookout);

/* On the RPC thread. */
void lookout_stop(struct lookout *lookout);

#endif
