/* A node of the soak: it sends to and receives from every other, cancels at random, and checks what comes. */
#ifndef DTF_TESTS_SOAK_TRAFFIC_H
#define DTF_TESTS_SOAK_TRAFFIC_H

#include <sys/types.h>

/* Forks the node, which exits with 0 once the ledger says that the run is ending. */
pid_t traffic_start(unsigned index);

#endif
