/* TensorFlow's services, as far as a node that runs no ops has them. <dtf/worker.h> has the calls to them. */
#ifndef DTF_CONTROL_TENSORFLOW_SERVICES_H
#define DTF_CONTROL_TENSORFLOW_SERVICES_H

#include "control/part.h"

extern const struct part worker_part, eager_part;

#endif
