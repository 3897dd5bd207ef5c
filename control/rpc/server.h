/* Serving calls. See rpc.h for the threads. */
#ifndef DTF_CONTROL_RPC_SERVER_H
#define DTF_CONTROL_RPC_SERVER_H

#include "control/rpc/rpc.h"

#include <protobuf-c/protobuf-c.h>
#include <stdint.h>

#define SERVER_MAX_CALLS (1 << 18)
#define SERVER_MAX_SERVICES 16

struct credentials;
struct server;
struct server_call; /* Valid until it is finished; after that, only in its events. */

struct server_method {
    const char *name; /* "/package.Service/Method" */
    const ProtobufCMessageDescriptor *request_type;
    /* Gets the first message, which is valid until this returns. Finishes the call, now or later. */
    void (*serve)(void *context, struct server_call *call, void *request);
    bool uncounted; /* Left out of server_call_count, as background calls are. */
    /* The rest is for the gate. */
    bool needs_task;     /* It matters which task the caller is, */
    bool only_from_task; /* and one that only has a task's name is refused. */
    bool patient;        /* The service itself decides when a silent caller is given up. */
};

/* What a call's headers say. The bytes are empty where it has none, as TensorFlow's haven't. */
struct server_arrival {
    const struct server_method *method;
    dtf_bytes caller, callee;
    bool background;
};

/* Sees each call before its request is read. */
struct server_gate {
    /* Leads to server_call_admit, now or later and on any thread. `arrival` is valid until this returns. */
    void (*on_arrival)(void *context, struct server_call *call, const struct server_arrival *arrival);
    /* Runs last, for a call that was admitted with a ticket. */
    void (*on_closed)(void *ticket);
};

/* All are optional. */
struct server_events {
    void (*on_written)(void *context, bool ok);
    void (*on_read)(void *context, bool got_message);
    /* The caller gave up or is gone. May cross the finish. */
    void (*on_cancelled)(void *context);
    /* Runs once, last, after the finish. `delivered` says that the status left for the caller. */
    void (*on_closed)(void *context, bool delivered);
};

struct server_setup {
    const char *host; /* Without brackets. It must outlive the server. */
    uint16_t port;    /* 0 is any. */
    const struct credentials *credentials;
    uint32_t peer_timeout_ms;
    const struct server_gate *gate; /* May be NULL. */
    /* Each ends with a method that has no name, and outlives the server. The list is copied. */
    const struct server_method *const *services;
    size_t service_count; /* At most SERVER_MAX_SERVICES. */
    void *context;
};

/* Binds and serves. Blocks. */
dtf_code server_start(struct rpc *rpc, const struct server_setup *setup, struct server **server,
                      dtf_error *error);

/* Frees the port, gives calls a moment to end, cancels the rest, and blocks until they have been finished. */
void server_stop(struct server *server);
void server_destroy(struct server *server);

uint16_t server_port(const struct server *server);
uint64_t server_call_count(struct server *server);

/* For the gate. With a `refusal` the call fails; without, it is served. */
void server_call_admit(struct server_call *call, void *ticket, const dtf_error *refusal);
void *server_call_ticket(const struct server_call *call);

/* Ends a call as if its caller had cancelled it, and tells that caller why. Its ticket must not close
 * meanwhile. */
void server_call_drop(struct server_call *call, const dtf_error *why);
/* Breaks its connection, if that is full and would keep the call from ending. Call it before the drop, with
 * which gRPC forgets who the caller was. */
void server_call_break_if_stuck(struct server_call *call);
/* A count that rises as the caller's host takes bytes from this one. Scans the process's descriptors. */
uint64_t server_call_bytes_taken(struct server_call *call);

/* From `serve` only. */
void server_call_watch(struct server_call *call, const struct server_events *events, void *context);

/* One write and one read may be outstanding. A write takes the message; a read discards it. */
void server_call_write(struct server_call *call, grpc_byte_buffer *message);
void server_call_read(struct server_call *call);

/* Takes the reply to one exchange of a stream (stream.h). Once it is written, `serve` gets the next request.
 * The call finishes by itself when there is none, so it is not to be used again until `serve` runs. */
void server_call_answer(struct server_call *call, grpc_byte_buffer *reply);

/* Each call gets one of these two, with no write outstanding. */
void server_call_finish(struct server_call *call, const dtf_error *error);
void server_call_respond(struct server_call *call, const ProtobufCMessage *response);

#endif
