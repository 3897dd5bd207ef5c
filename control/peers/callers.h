/* The C nodes that call this one: whether each is the task that it says, and whether it has gone silent.
 *
 * A caller that isn't is served under an alias, "TASK@ADDRESS", to which nothing can be sent. TensorFlow's
 * calls say nothing of their sender, and pass unchecked; their keys name this node's incarnation instead.
 *
 * The functions may be called on any thread, also under the lock of a later part, and don't block. */
#ifndef DTF_CONTROL_PEERS_CALLERS_H
#define DTF_CONTROL_PEERS_CALLERS_H

#include "control/part.h"
#include "control/peers/identity.h"
#include "control/rpc/server.h"

extern const struct part callers_part;

/* Fails an `only_from_task` call with DTF_ALREADY_EXISTS if another process is at the address of the caller's
 * task, and with DTF_UNAVAILABLE if none is and the caller has another. */
extern const struct server_gate callers_gate;

/* For a method with `needs_task`. What it gives lasts as long as the call. */
struct router_caller caller_of(const struct server_call *call);

/* For a task that has joined or moved. `incarnation` is that of the process at its address, or 0. */
void callers_review(struct callers *callers, const struct config_task *task, uint64_t incarnation);

/* Drops the calls of those with that name who have missed a ping. */
void callers_give_up_if_silent(struct callers *callers, const char *name);

#endif
