/* The leader of groups: it gathers the members, ranks them, and checks that they agree. */
#ifndef DTF_CONTROL_COLLECTIVE_LEADER_H
#define DTF_CONTROL_COLLECTIVE_LEADER_H

#include "control/collective/state.h"
#include "control/rpc/server.h"

/* Methods, with the node as their context. */
void leader_complete_group(void *context, struct server_call *call, void *request);
void leader_complete_instance(void *context, struct server_call *call, void *request);
void leader_watch(void *context, struct server_call *call, void *request);
void step_sequence_serve(void *context, struct server_call *call, void *request);

/* The rest need the lock. */

/* If this node leads the group, tells its members that `instance` and those after it fail, and forgets it. */
void leader_end_group(struct collectives *part, uint64_t id, uint64_t instance, const dtf_error *cause);

/* Fails the groups that `task` was waiting to join. */
void leader_lose_task(struct collectives *part, const char *task, const dtf_error *cause);

/* Fails every call that it holds, and forgets every group. */
void leader_stop(struct collectives *part);

#endif
