/* Requests that arrive through a plugin: the router's callbacks, whose context is the node. */
#ifndef DTF_CONTROL_TRANSFER_PLUGIN_REQUESTS_H
#define DTF_CONTROL_TRANSFER_PLUGIN_REQUESTS_H

#include "control/transfer/rendezvous.h"

void plugin_requests_init(dtf_node *node);

void *plugin_request_arrived(void *context, struct route *from, struct router_request handle, dtf_bytes key);
void plugin_request_cancelled(void *request_context, const dtf_error *why);
void plugin_request_done(void *request_context, const dtf_error *error);

/* What a key with a bare name holds in its `device`: the task that is asking. A listening node may fetch over
 * a session that the sender opened to its "HOST:PORT", and then the session doesn't tell the sender its task.
 */
static inline dtf_bytes request_receiver_hint(const dtf_node *node)
{
    return node->listening ? bytes_of(node->name) : (dtf_bytes){NULL, 0};
}

/* Fills in what a key asks for, which the gRPC fallback carries too. The names point into `key`. */
dtf_code request_decode(struct request *request, dtf_bytes key, dtf_error *error);

#endif
