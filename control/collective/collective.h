/* The part behind <dtf/collective.h>. */
#ifndef DTF_CONTROL_COLLECTIVE_COLLECTIVE_H
#define DTF_CONTROL_COLLECTIVE_COLLECTIVE_H

#include "control/part.h"

extern const struct part collectives_part;

/* For dtf_cancel. */
void collective_cancel(struct collectives *collectives, uint64_t id);

#endif
