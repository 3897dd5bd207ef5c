/* The transfer part's state, for the files of this folder. */
#ifndef DTF_CONTROL_TRANSFER_STATE_H
#define DTF_CONTROL_TRANSFER_STATE_H

#include "base/error.h"
#include "base/names.h"
#include "base/scheduler.h"
#include "base/table.h"
#include "control/peers/identity.h"
#include "control/transfer/grpc/pacer.h"
#include "control/transfer/request_ids.h"
#include "control/transfer/transfer.h"

TAILQ_HEAD(step_list, step);

struct transfer {
    const struct identity *self;
    struct router *router;
    struct client *client;
    struct directory *directory;
    struct calls *calls;
    struct callers *callers;
    struct memory *memory;
    struct arena *arena;
    struct workers *disk_threads;

    /* Guards what follows, and the state of every operation. No callback runs under it. */
    pthread_mutex_t lock;
    pthread_cond_t drained; /* A stop or an unpublish may have nothing left to wait for. */
    bool stopped;
    struct scheduler scheduler;
    uint64_t coarse_now; /* 0 once the timer has found it too old. */
    struct timer coarse_timer;
    struct pool sends, receives, tensors, plugin_requests;
    atomic_uint sweeps; /* Counts receives_fail. Needs no lock. */
    struct shape_cache *shape_cache;
    size_t expected_bytes; /* Set aside for receives that are under way. */

    struct table peers;
    struct peer *recent_peer; /* The last that was found by name, or NULL. */

    struct table offers;   /* Sends that wait for a request. */
    struct table waiters;  /* Requests that wait for a send, */
    struct table watchers; /* and by name alone, for a publication. */
    struct table publications;
    struct table withdrawn;  /* Those that dtf_unpublish is waiting for. */
    struct catalog *catalog; /* Has its own lock. */
    bool has_models;
    struct request_ids request_ids;

    struct table steps;       /* Those that are aborted, or belong to a session. */
    struct step_list aborted; /* The oldest first. */
    size_t aborted_count;
    struct table sessions;

    struct unary_budget *unary_budget;
    struct pacer pacer; /* Has its own lock. */
    /* Only the RPC thread uses the rest. */
    struct table deliveries; /* By ticket. */
    uint64_t tickets_issued;
    struct table chunk_streams; /* By address. */
};

/* With the lock held, after an operation has gone back to its pool. */
static inline void operation_ended(struct transfer *transfer)
{
    if (transfer->stopped)
        pthread_cond_broadcast(&transfer->drained);
}

/* With the lock held. Whether the node may send or publish. */
static inline dtf_code transfer_check_serving(const struct transfer *transfer, dtf_error *error)
{
    if (transfer->stopped)
        return error_set(error, DTF_FAILED_PRECONDITION, "this node has stopped");
    if (!transfer->self->listening)
        return error_set(error, DTF_FAILED_PRECONDITION, "this node does not listen, so it can only receive");
    return DTF_OK;
}

/* For struct part. */
dtf_code transfer_check_unused(void *state, const dtf_buffer *region, uint32_t access, dtf_error *error);

/* On a node that has stopped. */
void publications_free(struct transfer *transfer);

#endif
