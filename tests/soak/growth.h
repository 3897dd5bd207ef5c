/* Whether the lasting nodes' memory, descriptors, threads and registrations stay flat. */
#ifndef DTF_TESTS_SOAK_GROWTH_H
#define DTF_TESTS_SOAK_GROWTH_H

#include "tests/soak/ledger.h"

#include <sys/types.h>

void growth_sample(const pid_t nodes[NODES]);

/* Prints the medians of the samples' second and last quarters. A rise between them is a violation. */
void growth_judge(void);

#endif
