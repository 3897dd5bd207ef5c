/* The methods of /dtf.Coordination/. */
#ifndef DTF_CONTROL_COORDINATION_SERVICE_H
#define DTF_CONTROL_COORDINATION_SERVICE_H

#include "control/rpc/server.h"

extern const struct server_method coordination_methods[];

#endif
