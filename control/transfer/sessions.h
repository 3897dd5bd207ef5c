/* The worker sessions on this node. A session is a handle and the steps that were used under it. */
#ifndef DTF_CONTROL_TRANSFER_SESSIONS_H
#define DTF_CONTROL_TRANSFER_SESSIONS_H

#include "control/transfer/state.h"

#define MAX_WORKER_SESSIONS 16384

/* With the lock held. Makes a step that isn't aborted the session's. */
dtf_code worker_session_enter(struct transfer *transfer, const char *handle, int64_t step, dtf_error *error);

/* After steps_destroy. */
void worker_sessions_destroy(struct transfer *transfer);

#endif
