/* Calls to other nodes, over one connection for each address. See rpc.h for the threads. */
#ifndef DTF_CONTROL_RPC_CLIENT_H
#define DTF_CONTROL_RPC_CLIENT_H

#include "control/rpc/silence.h"

#include <protobuf-c/protobuf-c.h>
#include <stdint.h>

struct credentials;
struct client;
struct client_call; /* Valid until its on_closed returns. */

struct client_target {
    const char *address;  /* "HOST:PORT" */
    const char *task;     /* Who is to answer there, or NULL for anyone. */
    const char *method;   /* "/package.Service/Method", in static storage. */
    uint64_t deadline_ns; /* 0 is none. */
    bool wait_for_peer;   /* Otherwise a peer that is down fails the call at once. */
    bool background;      /* It stays open for long, and the peer is not watched for its sake. */
    bool redial;    /* It takes a new connection if the present one is silent, as TCP backs off for long. */
    bool uncounted; /* Left out of client_call_count. */
};

struct client_events {
    /* The message is valid until this returns. The next is read only after client_call_read. */
    void (*on_message)(void *context, struct client_call *call, grpc_byte_buffer *message);
    /* The request, or what client_call_write was given, has left for the peer. Optional. */
    void (*on_sent)(void *context, struct client_call *call);
    /* Runs once, last. The error gives the cause only. */
    void (*on_closed)(void *context, const dtf_error *error);
};

/* Calls to a peer that stays silent fail with DTF_UNAVAILABLE. `policy` may be NULL for the defaults. NULL if
 * memory ran out. Not from a callback. */
struct client *client_create(struct rpc *rpc, const struct credentials *credentials,
                             const struct silence_policy *policy);

/* Sets what later calls carry under RPC_CALLER_KEY. */
void client_introduce(struct client *client, dtf_bytes caller);

/* Whether a call's error shows that the peer's host is there, and its process is not. */
bool client_error_shows_death(const dtf_error *error);

/* Refuses new calls, cancels the others, and blocks until they have closed. Gives connections that are still
 * opening a moment to do so. */
void client_stop(struct client *client);
void client_destroy(struct client *client);

uint64_t client_call_count(struct client *client);

/* Closes the connection to an address that is no longer used, once the calls on it have ended. */
void client_forget(struct client *client, const char *address);

/* Sends a copy of `request`, which shares its bytes, and reads one message. Sets `*call` before any event. */
dtf_code client_send(struct client *client, const struct client_target *target, grpc_byte_buffer *request,
                     const struct client_events *events, void *context, struct client_call **call,
                     dtf_error *error);

/* Opens a stream, sends `request` and reads the first message. `*call` is set before any event. */
dtf_code client_stream(struct client *client, const struct client_target *target,
                       const ProtobufCMessage *request, const struct client_events *events, void *context,
                       struct client_call **call, dtf_error *error);

/* From on_message only. */
void client_call_read(struct client_call *call);

/* Takes the message, which is the last that this end sends; NULL only says that there are no more. On the RPC
 * thread, and once. */
void client_call_write_last(struct client_call *call, grpc_byte_buffer *message);

/* Callers of the next four must keep on_closed from returning meanwhile, as a lock that both take does. */
void client_call_cancel(struct client_call *call);

/* Takes the message. Only after on_sent has run for the one before. */
void client_call_write(struct client_call *call, grpc_byte_buffer *message);

/* Says that the call is only kept for later use, so that client_forget may cancel it. */
void client_call_rest(struct client_call *call);

/* Puts it to use again. False if its address has been forgotten, and it may be cancelled already. */
bool client_call_resume(struct client_call *call);

#endif
