/* What this node knows of steps: which are aborted, and which belong to a worker session. Any other step is
 * just a number in a key. These functions need the lock. */
#ifndef DTF_CONTROL_TRANSFER_STEPS_H
#define DTF_CONTROL_TRANSFER_STEPS_H

#include "control/transfer/state.h"

#define MAX_ABORTED_STEPS 16384 /* Past it, the oldest is forgotten. */
#define MAX_SESSION_STEPS 65536 /* Over all sessions. */

dtf_code step_check_known(struct transfer *transfer, int64_t step, dtf_error *error);

/* Fails for an aborted step. */
static inline dtf_code step_check(struct transfer *transfer, int64_t step, dtf_error *error)
{
    return transfer->steps.count == 0 ? DTF_OK : step_check_known(transfer, step, error);
}

/* Puts a step that isn't aborted among a session's steps, unless it is there already. */
dtf_code step_adopt(struct transfer *transfer, int64_t step, struct step_list *owner, dtf_error *error);

/* Aborts all of a session's steps. Unlocks and locks again, by when `owner` is no longer used. */
void steps_abort_all(struct transfer *transfer, struct step_list *owner, const dtf_error *cause);

void steps_destroy(struct transfer *transfer);

#define MAX_WORKER_SESSIONS 16384

/* Makes a step that isn't aborted the session's. */
dtf_code worker_session_enter(struct transfer *transfer, const char *handle, int64_t step, dtf_error *error);

/* After steps_destroy. */
void worker_sessions_destroy(struct transfer *transfer);

#endif
