/* What the node needs of the collectives. */
#ifndef DTF_CONTROL_COLLECTIVE_COLLECTIVE_H
#define DTF_CONTROL_COLLECTIVE_COLLECTIVE_H

#include "control/node.h"

/* For dtf_cancel. */
void collective_cancel(dtf_node *node, uint64_t id);

#endif
