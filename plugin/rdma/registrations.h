/* Keeping the link's memory registered on the rails that need it. Each rail's registration counts against the
 * locked-memory limit, so that is not all of them:
 *
 * - a rail is *kept* if it was among the best at the start, or has carried a session. It gets all memory;
 * - one that only has queue pairs on trial gets the essential memory, for as long as it has them.
 *
 * This module also has link_register and link_unregister. */
#ifndef DTF_RDMA_REGISTRATIONS_H
#define DTF_RDMA_REGISTRATIONS_H

#include "plugin/rdma/fabric.h"

/* Beyond `affordable` rails, one that has no queue pair stops being kept. NULL if memory ran out. */
struct registrations *registrations_create(struct link *link, rail_set kept, unsigned affordable);
void registrations_destroy(struct registrations *registrations);

/* Off the loop, before queue pairs are made on the rail, and after they are destroyed. */
dtf_code registrations_enter(struct registrations *registrations, unsigned rail, dtf_error *error);
void registrations_leave(struct registrations *registrations, unsigned rail);

/* On the loop. The memory is registered in the background, as far as it fits, and moves in pieces meanwhile.
 */
void registrations_keep(struct registrations *registrations, unsigned rail);
/* On the loop, after registrations_leave. */
void registrations_review(struct registrations *registrations, unsigned rail);

#endif
