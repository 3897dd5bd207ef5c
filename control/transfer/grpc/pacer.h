/* Bounds the answers that are on their way to each receiver, so that a ping never queues behind seconds of
 * work. Only answers that are ready take a turn, and each ends without the others, so none waits for ever.
 * Any thread; takes no other lock. */
#ifndef DTF_CONTROL_TRANSFER_GRPC_PACER_H
#define DTF_CONTROL_TRANSFER_GRPC_PACER_H

#include "base/names.h"
#include "base/table.h"

#include <pthread.h>
#include <sys/queue.h>

#define PACER_WINDOW 512

/* Starts zeroed. */
struct turn {
    STAILQ_ENTRY(turn) link;
    struct line *line;
};

struct pacer {
    pthread_mutex_t lock;
    struct table lines; /* By receiver. */
};

void pacer_init(struct pacer *pacer);

/* Once every turn has left. */
void pacer_free(struct pacer *pacer);

/* True if the answer may go now. Otherwise some pacer_leave returns it. */
bool pacer_enter(struct pacer *pacer, dtf_bytes receiver, struct turn *turn);

/* For an answer that has gone and ended, or that never entered. Returns the one that goes next, or NULL. */
struct turn *pacer_leave(struct pacer *pacer, struct turn *turn);

#endif
