/* The queue pairs between one of our rails and one of a peer's. Every command to the device runs as a job, so
 * that the loop never waits for one. */
#ifndef DTF_RDMA_BUNDLE_H
#define DTF_RDMA_BUNDLE_H

#include "plugin/rdma/fabric.h"

enum bundle_state {
    BUNDLE_NEW,
    BUNDLE_CONNECTING,
    BUNDLE_CONNECTED,
    BUNDLE_UNCONNECTABLE,
    BUNDLE_STOPPING,
    BUNDLE_DRAINING,
    BUNDLE_DESTROYING
};

struct bundle;

/* Embedded in its session. */
struct bundle_owner {
    struct link_events *events;
    /* It is connected, or can't be. */
    void (*on_settled)(struct bundle_owner *owner, struct bundle *bundle);
    /* One that was closed is freed, and the device touches no memory for it any more. */
    void (*on_freed)(struct bundle_owner *owner);
};

struct lane {
    struct bundle *bundle;
    unsigned index; /* In the session. */
    uint32_t window;
    struct queue_pair *pair;
    struct queue_pair_events pair_events;
    struct path path;
    bool has_failed;
    bool has_drained;
    bool will_drain; /* The stopping job's. */
};

/* A session reads it. */
struct bundle {
    struct rail *rail;
    LIST_ENTRY(bundle) entry;
    struct bundle_owner *owner;
    enum bundle_state state;
    bool is_probe; /* Its session has others that work. */
    bool is_closing;
    struct loop_job job;
    struct loop_timer drain_timer;

    /* From bundle_connect on. */
    struct pairing pairing;
    uint64_t score;
    uint8_t gid_index;
    union ibv_gid peer_gid;
    struct cm_question question;
    /* These are the job's until it is settled. */
    struct cm_route route;
    bool asks_for_route;
    bool has_route;
    char failure[sizeof((struct attempt *)0)->cause];

    unsigned lane_count;
    struct lane lanes[];
};

/* Off the loop. Makes the lanes of bundle `number`, and puts their numbers in `ours`. */
dtf_code bundle_create(struct rail *rail, unsigned number, unsigned lane_count, struct endpoint_bundle *ours,
                       struct bundle **bundle, dtf_error *error);
/* Comes first on the loop. */
void bundle_attach(struct bundle *bundle, struct bundle_owner *owner);

/* `side` is this end's. on_settled follows. */
void bundle_connect(struct bundle *bundle, const struct match *match, enum side side,
                    const struct endpoint_bundle *ours, const struct endpoint_bundle *theirs);
/* Only on_freed follows, within a bounded time. */
void bundle_close(struct bundle *bundle);

void bundle_break(struct bundle *bundle, const char *cause);
void bundles_break_all(struct rail *rail, const char *cause);

#endif
