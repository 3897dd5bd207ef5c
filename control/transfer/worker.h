/* The worker's state. It is under the node's lock. */
#ifndef DTF_CONTROL_TRANSFER_WORKER_H
#define DTF_CONTROL_TRANSFER_WORKER_H

#include "control/node/node.h"

#define DEVICE_NAME_SIZE (CONFIG_TASK_SIZE + sizeof "/job:/replica:0/task:/device:CPU:0")

TAILQ_HEAD(step_list, step);

struct worker {
    char device[DEVICE_NAME_SIZE]; /* Never changes. Empty without a task. */
    struct table steps;            /* Those that are aborted, or belong to a session. */
    struct step_list aborted;      /* The oldest first. */
    size_t aborted_count;
    struct table sessions;
    LIST_HEAD(, worker_session) all_sessions;
    struct request_ids *request_ids; /* NULL until a request has one. */
    struct answers *answers;
};

#endif
