/* The faults that the soak deals. */
#ifndef DTF_TESTS_SOAK_FAULTS_H
#define DTF_TESTS_SOAK_FAULTS_H

#include "tests/soak/ledger.h"

#include <sys/types.h>

/* Causes one fault, or two at once, and mends it after a while. Gives their number. A node that it restarts
 * gets a new entry in `nodes`. The order follows from `random`, and each kind comes within fourteen
 * calls. */
unsigned faults_deal(uint64_t *random, pid_t nodes[NODES]);

void faults_print_counts(void);

#endif
