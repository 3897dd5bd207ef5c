// The sending end: a peer's fetch, answered from TensorFlow's rendezvous or from what is published. These
// are router_host's callbacks.
#ifndef DTF_ADAPTER_REQUEST_H
#define DTF_ADAPTER_REQUEST_H

#include "adapter/src/host.h"

namespace dtf
{

class Node;
class Worker;

void *request_arrived(Node &node, Worker &worker, router_request handle, dtf_bytes key);
void request_cancelled(void *context, const dtf_error *why);
void request_done(void *context, const dtf_error *error);

} // namespace dtf

#endif
