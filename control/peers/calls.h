/* Control calls from a node to a task: one request and one response, with the rules that all of them share.
 * Those are GRPC_FAIL_FAST, retries, and errors that begin "METHOD to TASK: ".
 *
 * Every function may be called on any thread, but not under the node's lock. */
#ifndef DTF_CONTROL_PEERS_CALLS_H
#define DTF_CONTROL_PEERS_CALLS_H

#include "control/node/node.h"

#include <dtf/transfer.h>

#include <protobuf-c/protobuf-c.h>

struct call_spec {
    const char *task;   /* "JOB:INDEX" or "HOST:PORT"; it may be the node's own. Copied. */
    const char *method; /* "/package.Service/Method", in static storage. */
    const ProtobufCMessageDescriptor *response_type;
    uint64_t deadline_ns; /* Over all attempts; 0 is none. */
    bool wait_for_peer;   /* Unless GRPC_FAIL_FAST says otherwise. */
    bool one_try;         /* Never waits and is never retried, whatever is set: its failure is the news. */
    bool background;      /* These two are as in client_target. A background call is not counted. */
    bool redial;
    bool uncounted;  /* Left out of the statistics' grpc_calls. */
    bool cause_only; /* Errors don't name the method and the task, for a caller that does so itself. */
};

/* Runs on a thread of the node's, outside any lock, and must not block. `response` is NULL with an error, and
 * is valid until this returns. */
typedef void (*call_done_fn)(void *context, const dtf_error *error, void *response);

/* Does not block, and runs no callback. If this returns DTF_OK, `done` runs exactly once: at the latest when
 * the node stops or loses the task. `*operation` is for dtf_cancel, and is set before `done` can run; it may
 * be NULL. */
dtf_code call_start(dtf_node *node, const struct call_spec *spec, const ProtobufCMessage *request,
                    call_done_fn done, void *context, dtf_operation *operation, dtf_error *error);

/* The blocking form. The caller frees `*response` with message_free; `response` may be NULL. */
dtf_code call_wait(dtf_node *node, const struct call_spec *spec, const ProtobufCMessage *request,
                   void **response, dtf_error *error);

/* Whether a call or a receive waits for its peer, given what its caller asked for. GRPC_FAIL_FAST is read
 * when the node is created, so this only reads memory, and may be called under the node's lock too. */
bool call_waits(const dtf_node *node, bool wait_for_peer);

/* Whether a call that has been retried `retries` times, and has now failed so, is made again. If so, `*at` is
 * when. May be called under the node's lock too. */
bool call_retry_at(const dtf_node *node, dtf_code code, uint32_t retries, uint64_t *at);

/* For dtf_cancel. */
void call_cancel(dtf_node *node, uint64_t id);

#endif
