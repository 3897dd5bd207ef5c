/* One of the link's ports, with the queues and the listener that its lanes share. */
#ifndef DTF_RDMA_RAIL_H
#define DTF_RDMA_RAIL_H

#include "plugin/transfer/counter.h"
#include "plugin/transfer/loop.h"
#include "verbs/cm.h"
#include "verbs/queue_pair.h"

struct lane;

struct rail {
    struct loop *loop;
    struct port port;
    char name[IBV_SYSFS_NAME_MAX + 4];
    struct registry registry;
    struct completion_queues *queues;
    struct cm *cm;            /* NULL where lanes connect directly. */
    struct path dialled_path; /* The latest that librdmacm found, or zeros. */
    LIST_HEAD(, lane) lanes;

    struct loop_watch completions_watch;
    struct loop_watch events_watch;
    struct loop_watch cm_watch;
    uint64_t completions; /* A counter. */
};

/* For a rail whose `loop` and `port` are set, and the rest zero. Close it even if this fails. */
dtf_code rail_open(struct rail *rail, struct cq_sizes shape, dtf_error *error);
dtf_code rail_listen(struct rail *rail, dtf_error *error);
void rail_close(struct rail *rail);

/* Handles a batch of completions. False if there were none. */
bool rail_poll(struct rail *rail);

#endif
