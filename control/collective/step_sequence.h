/* GetStepSequence: where the steps of a key begin, as a member asks it and a leader answers. */
#ifndef DTF_CONTROL_COLLECTIVE_STEP_SEQUENCE_H
#define DTF_CONTROL_COLLECTIVE_STEP_SEQUENCE_H

#include "control/rpc/server.h"

/* The method, with the node as its context. */
void step_sequence_serve(void *context, struct server_call *call, void *request);

#endif
