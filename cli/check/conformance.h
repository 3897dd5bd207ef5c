/* The promises of the conformance suite that the public API can show between two hosts. */
#ifndef DTF_CLI_CHECK_CONFORMANCE_H
#define DTF_CLI_CHECK_CONFORMANCE_H

#include "trial.h"

/* Both ends call this together, once they have a session. It gives the subject its memory. Returns an array
 * with each check's "name" and, if it ran, its "result": "pass", or "FAIL" with a "cause". `usable` says
 * whether the connection still is. */
json_t *conformance_run(struct subject *subject, bool *usable);

/* Once the node is destroyed. */
void conformance_free_memory(struct subject *subject);

#endif
