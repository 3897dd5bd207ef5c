/* gRPC keeps a call that waits for its peer waiting, whatever the reason that it can't connect. A TLS watch
 * ends such a call with DTF_UNAUTHENTICATED if the reason is TLS credentials that don't match. */
#ifndef DTF_CONTROL_RPC_TLS_WATCH_H
#define DTF_CONTROL_RPC_TLS_WATCH_H

#include "control/rpc/rpc.h"

struct credentials;
struct tls_watch;

/* All of it must last until `on_ended`. */
struct tls_watch_setup {
    struct rpc *rpc;
    const struct credentials *credentials;
    const char *target;  /* As the channel was opened with. */
    const char *address; /* "HOST:PORT" */
    grpc_channel *channel;
    grpc_call *call;
    /* Runs once, on the RPC thread, when the channel has connected or after tls_watch_stop. */
    void (*on_ended)(void *context);
    void *context;
};

/* False, with nothing started, if the channel is connected or memory ran out. `*watch` is set before any
 * event, and is valid until on_ended. */
bool tls_watch_start(const struct tls_watch_setup *setup, struct tls_watch **watch);

/* On the RPC thread. */
void tls_watch_stop(struct tls_watch *watch);

#endif
