/* What this node knows of steps: which are aborted, and which belong to a worker session. Any other step is
 * just a number in a key. Nothing here tells another node. */
#ifndef DTF_CONTROL_TRANSFER_STEPS_H
#define DTF_CONTROL_TRANSFER_STEPS_H

#include "control/transfer/worker.h"

#define MAX_ABORTED_STEPS 16384 /* Past it, the oldest is forgotten. */
#define MAX_SESSION_STEPS 65536 /* Over all sessions. */

/* These two may be called on any thread, under no lock, and don't block. They run no callback of a send or a
 * receive before they return. */

/* Fails the step's pending and later sends and receives, and the requests of peers, with the code and text of
 * `cause`, marked as derived. DTF_CANCELLED becomes DTF_ABORTED. The first cause wins. */
void step_abort(dtf_node *node, int64_t step, const dtf_error *cause);

/* Fails what is pending with DTF_ABORTED, and forgets the step, so that its number can be used again. It
 * looks at every pending operation, so a step that has ended well and was never aborted should go without. */
void step_clean_up(dtf_node *node, int64_t step);

/* The rest need the node's lock. */

dtf_code step_check_known(dtf_node *node, int64_t step, dtf_error *error);

/* Fails for an aborted step. */
static inline dtf_code step_check(dtf_node *node, int64_t step, dtf_error *error)
{
    return node->worker->steps.count == 0 ? DTF_OK : step_check_known(node, step, error);
}

/* Puts a step that isn't aborted among a session's steps, unless it is there already. */
dtf_code step_adopt(dtf_node *node, int64_t step, struct step_list *owner, dtf_error *error);

/* Aborts all of a session's steps. Unlocks and locks again, by when `owner` is no longer used. */
void steps_abort_all(dtf_node *node, struct step_list *owner, const dtf_error *cause);

void steps_destroy(struct worker *worker);

#endif
