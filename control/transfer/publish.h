/* Tensors that any node may receive, any number of times. */
#ifndef DTF_CONTROL_TRANSFER_PUBLISH_H
#define DTF_CONTROL_TRANSFER_PUBLISH_H

#include "control/node/node.h"

#define MAX_PUBLICATIONS ((size_t)1 << 22)

/* On a node that has stopped. */
void publications_free(dtf_node *node);

#endif
