/* Real faults on the guest's links. */
#ifndef DTF_TESTS_FAULTS_LINKS_H
#define DTF_TESTS_FAULTS_LINKS_H

#include <stdbool.h>

/* Exits with TEST_SKIPPED anywhere but in a guest that has that many rails. Else gives each link a netem
 * that does nothing yet, since adding one under traffic is a fault of its own, and has the links put back as
 * they were when this process exits. */
void links_take(unsigned rails);

/* A link is one end of a rail: 0 is rail0a, 1 is rail0b, 2 is rail1a. These exit if their command fails. */
const char *link_name(unsigned link);
void link_set_up(unsigned link, bool up);
/* `netem` is such as "loss 1%", or "" for a sound link. */
void link_impair(unsigned link, const char *netem);

/* The reliable queue pairs of all processes, as the kernel lists them. */
unsigned links_count_queue_pairs(void);
#define PAIRS_IN_A_SESSION 2 /* At each end, on each rail. */

#endif
