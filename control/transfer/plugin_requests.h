/* Requests that arrive through a plugin: the router's callbacks, whose context is the node. */
#ifndef DTF_CONTROL_TRANSFER_PLUGIN_REQUESTS_H
#define DTF_CONTROL_TRANSFER_PLUGIN_REQUESTS_H

#include "control/transfer/rendezvous.h"

void plugin_requests_init(dtf_node *node);

void *plugin_request_arrived(void *context, struct route *from, struct router_request handle, dtf_bytes key);
void plugin_request_cancelled(void *request_context, const dtf_error *why);
void plugin_request_done(void *request_context, const dtf_error *error);

/* Fills in what a key asks for, which the gRPC fallback carries too. The name points into `key`. */
dtf_code request_decode(struct request *request, dtf_bytes key, dtf_error *error);

#endif
