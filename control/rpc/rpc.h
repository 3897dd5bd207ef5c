/* gRPC's C core behind callbacks: one completion queue and one thread, however many peers there are, and more
 * only for a backlog of calls.
 *
 * Unless its comment says otherwise, a function may be called on any thread and under any lock, does not
 * block, and runs no callback. Callbacks run one at a time, and must not block. "The RPC thread" is whichever
 * has the turn to run them. */
#ifndef DTF_CONTROL_RPC_RPC_H
#define DTF_CONTROL_RPC_RPC_H

#include "base/sockets.h"

#include <dtf/plugin.h>

#include <grpc/grpc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

struct rpc;
struct rpc_queue;

/* What is given to the completion queue. */
struct rpc_tag;
typedef void (*rpc_event_fn)(struct rpc_tag *tag, bool ok);
struct rpc_tag {
    _Atomic rpc_event_fn run;
};

/* Readies the tag for one event. The queue orders that event after this, but inside gRPC, where a race
 * detector can't see it; the atomic shows it. */
static inline struct rpc_tag *rpc_tag(struct rpc_tag *tag, rpc_event_fn run)
{
    atomic_store_explicit(&tag->run, run, memory_order_release);
    return tag;
}

/* Blocks. */
dtf_code rpc_create(struct rpc **rpc, dtf_error *error);

/* Blocks until the last callback has returned. Every client and server must have been destroyed. */
void rpc_destroy(struct rpc *rpc);

/* Runs on the RPC thread each RPC_TICK_MS. Ticks that were missed are not made up for, so a count of them
 * leaves out the time for which this process, or that thread, was stalled. */
struct rpc_ticker {
    LIST_ENTRY(rpc_ticker) link;
    void (*tick)(struct rpc_ticker *ticker);
};
#define RPC_TICK_MS 1000

/* These two wait for the callback that is running, so call them under no lock, and not from a callback. */
void rpc_add_ticker(struct rpc *rpc, struct rpc_ticker *ticker, void (*run)(struct rpc_ticker *ticker));
void rpc_remove_ticker(struct rpc *rpc, struct rpc_ticker *ticker);

/* Whether the process could open a few more descriptors now. If not, errno says why. */
bool rpc_has_spare_descriptors(size_t wanted);

/* How often one of the process's gRPC listeners has failed so that it will never accept again. */
unsigned rpc_listener_failures(void);

/* For the few events that belong to no seated call. */
grpc_completion_queue *rpc_queue(struct rpc *rpc);

/* The queue for one more call, which returns its seat when it has ended. Never fails. */
grpc_completion_queue *rpc_seat_take(struct rpc *rpc, struct rpc_queue **seat);
void rpc_seat_return(struct rpc_queue *seat);

/* The value of the first header with that key. Its `data` is NULL if there is none. */
dtf_bytes rpc_header(const grpc_metadata_array *headers, const char *key);

/* The other end of a call's connection, or none. */
struct socket_end rpc_peer(grpc_call *call);

/* The settings of both ends of a connection. */
enum rpc_role {
    RPC_CLIENT,
    RPC_SERVER
};
grpc_channel_args rpc_channel_args(enum rpc_role role);

#define RPC_MAX_RECEIVED_MESSAGE (16 << 20)

/* A trailer that tells a status which a node wrote from one that gRPC made up. */
#define RPC_OWN_STATUS_KEY "dtf-status"
/* The headers of a C node's calls: who makes it, which task it is meant for, and that it is a background
 * call. */
#define RPC_CALLER_KEY "dtf-caller-bin"
#define RPC_CALLEE_KEY "dtf-callee-bin"
#define RPC_BACKGROUND_KEY "dtf-background"

/* What a client calls to see that a server is alive, and to show that it is itself. Any answer will do. */
#define RPC_PING_METHOD "/dtf.Node/Ping"

#endif
