/* Carries the router's offers, answers and lifelines. */
#ifndef DTF_CONTROL_PEERS_HANDSHAKE_H
#define DTF_CONTROL_PEERS_HANDSHAKE_H

#include "control/rpc/server.h"
#include "host/router/router.h"

struct Tensorflow__RecvTensorRequest;

/* The router's `exchange` and `open_lifeline`. The context is the node. */
void handshake_exchange(void *context, const char *task, dtf_bytes offer, struct router_exchange *exchange);
void handshake_open_lifeline(void *context, const char *task, dtf_bytes request,
                             struct router_exchange *exchange);

/* Serves a RecvTensor call if its key is HANDSHAKE_KEY or LIFELINE_KEY, and says whether it was. */
bool handshake_serve(struct router *router, struct server_call *call,
                     const struct Tensorflow__RecvTensorRequest *request);

#endif
