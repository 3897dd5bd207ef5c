/* The RDMA link's state, which its sessions share. */
#ifndef DTF_RDMA_FABRIC_H
#define DTF_RDMA_FABRIC_H

#include "plugin/transfer/counter.h"
#include "plugin/transfer/link.h"
#include "verbs/cm.h"
#include "verbs/queue_pair.h"

/* In the order of the "connect" option's values. */
enum connect_mode {
    CONNECT_AUTO,
    CONNECT_CM,
    CONNECT_DIRECT
};

struct link {
    struct loop *loop;
    struct link_traits traits;
    struct queue_pair_settings settings;
    unsigned lane_count;
    enum connect_mode connect;
    enum ibv_mtu most_mtu;

    struct port port;
    struct registry registry;
    struct banks *banks;
    struct cm *cm; /* NULL where sessions connect directly. */
    LIST_HEAD(, link_session) sessions;

    struct loop_poller poller;
    struct loop_watch completions_watch;
    struct loop_watch events_watch;
    struct loop_watch cm_watch;
    struct counter doorbells;
    struct counter completions;
};

/* A cm_admit_fn, whose context is the link. */
struct cm_call *sessions_admit(void *link, const uint8_t ticket[CM_TICKET_SIZE]);
void sessions_break_all(struct link *link, const char *cause);

#endif
