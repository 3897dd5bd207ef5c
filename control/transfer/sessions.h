/* The worker sessions on this node. A session is a handle and the steps that were used under it. */
#ifndef DTF_CONTROL_TRANSFER_SESSIONS_H
#define DTF_CONTROL_TRANSFER_SESSIONS_H

#include "control/transfer/worker.h"

#define MAX_WORKER_SESSIONS 16384

/* Who made a session. The task is empty for a caller that doesn't say. */
struct session_master {
    dtf_bytes task;
    int64_t incarnation;
};

/* These two take the node's lock. Neither minds a repeat. Creating one deletes those that an earlier
 * incarnation of its master left behind. */
dtf_code worker_session_create(dtf_node *node, dtf_bytes handle, struct session_master master,
                               dtf_error *error);
void worker_session_delete(dtf_node *node, dtf_bytes handle);

/* With the lock held. Makes a step that isn't aborted the session's. */
dtf_code worker_session_enter(dtf_node *node, const char *handle, int64_t step, dtf_error *error);

/* After steps_destroy. */
void worker_sessions_destroy(struct worker *worker);

#endif
