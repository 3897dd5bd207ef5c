/* The part behind <dtf/coordination.h>: a node's members, and the session that it coordinates. */
#ifndef DTF_CONTROL_COORDINATION_COORDINATION_H
#define DTF_CONTROL_COORDINATION_COORDINATION_H

#include "control/part.h"

extern const struct part coordination_part;

#endif
