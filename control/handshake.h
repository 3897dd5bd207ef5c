/* Carries the router's offers and answers. */
#ifndef DTF_CONTROL_HANDSHAKE_H
#define DTF_CONTROL_HANDSHAKE_H

#include "control/node.h"
#include "control/rpc/server.h"

struct Tensorflow__Any;

/* The router's `exchange`. The context is the node. */
void handshake_exchange(void *context, const char *task, dtf_bytes offer, struct router_exchange *exchange);

/* Serves a RecvTensor call whose key is HANDSHAKE_KEY. */
void handshake_serve(dtf_node *node, struct server_call *call, const struct Tensorflow__Any *options);

#endif
