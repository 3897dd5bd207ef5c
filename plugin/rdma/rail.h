/* One of the link's ports, with the queues that its lanes share. */
#ifndef DTF_RDMA_RAIL_H
#define DTF_RDMA_RAIL_H

#include "plugin/transfer/loop.h"
#include "verbs/cm.h"
#include "verbs/queue_pair.h"

struct link;
struct bundle;

struct rail {
    struct link *link;
    unsigned index;
    struct port port; /* Its facts are under the lock of the link's rails. */
    char name[IBV_SYSFS_NAME_MAX + 4];
    struct registry registry;
    struct completion_queues *queues;
    atomic_bool is_gone;
    _Atomic uint64_t refused_at; /* When it last failed to make queue pairs, or 0. */

    /* The rest is the loop's. */
    struct cm_route usual_route; /* The latest that librdmacm found, or zeros. */
    LIST_HEAD(, bundle) bundles;
    struct loop_watch completions_watch;
    struct loop_watch events_watch;
};

/* Any thread. For a rail whose first three members are set, and the rest zero. If it fails, the port is
 * closed. */
dtf_code rail_open(struct rail *rail, dtf_error *error);
void rail_close(struct rail *rail);

#endif
