/* Requests that arrive through a plugin, and the keys of all requests. */
#ifndef DTF_CONTROL_TRANSFER_PLUGIN_REQUESTS_H
#define DTF_CONTROL_TRANSFER_PLUGIN_REQUESTS_H

#include "control/transfer/rendezvous.h"
#include "host/tensor_wire.h"

/* Fills in what a key asks for, whichever way it came, and checks that it is meant for this node as it is
 * now. The names point into the key. `destination` may be NULL; it gets the device that a rendezvous key
 * names. */
dtf_code request_from_key(struct request *request, const struct tensor_key *key, dtf_bytes *destination,
                          dtf_error *error);

/* The same for a key as a plugin or the gRPC fallback carries it. */
dtf_code request_decode(struct request *request, dtf_bytes key, dtf_error *error);

#endif
