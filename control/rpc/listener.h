/* A server's port: it takes connections, and hands over the calls that come on them. See rpc.h for the
 * threads. */
#ifndef DTF_CONTROL_RPC_LISTENER_H
#define DTF_CONTROL_RPC_LISTENER_H

#include "control/rpc/rpc.h"

struct credentials;
struct listener;

/* The call and its seat are the taker's, who passes this to listener_release when the call has closed. */
struct listener_call {
    grpc_call *grpc;
    struct rpc_queue *seat;
    struct listener_generation *generation;
};

struct listener_setup {
    const char *host; /* Without brackets. It must outlive the listener. */
    uint16_t port;    /* 0 is any. */
    const struct credentials *credentials;
    uint32_t peer_timeout_ms; /* After this, the kernel may drop an idle connection to a silent host. */
    /* The method and the headers are valid until it returns. */
    void (*on_call)(void *context, struct listener_call call, grpc_slice method,
                    const grpc_metadata_array *headers);
    void *context;
};

/* Binds and listens. Blocks. */
dtf_code listener_start(struct rpc *rpc, const struct listener_setup *setup, struct listener **listener,
                        dtf_error *error);

uint16_t listener_port(const struct listener *listener);

/* On the RPC thread. */
void listener_release(struct listener_call call);

/* Breaks the connections on which writes wait for room: those from `caller`, or with NULL all. */
void listener_break_stuck(struct listener *listener, const struct socket_end *caller);

/* The two steps of stopping. The first frees the port. The second cancels the calls that are left, blocks
 * until they have been released, and frees the listener. */
void listener_close(struct listener *listener);
void listener_destroy(struct listener *listener);

#endif
