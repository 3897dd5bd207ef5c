/* Answering a peer's offer. */
#ifndef DTF_HOST_ROUTER_ACCEPT_H
#define DTF_HOST_ROUTER_ACCEPT_H

#include "host/router/env.h"

void accept_on_answer(void *context, const dtf_error *error, dtf_bytes answer, dtf_peer *peer);

#endif
