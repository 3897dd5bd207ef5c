/* Control calls from a node to a task: one request and one response, with the rules that all of them share.
 * Those are GRPC_FAIL_FAST and retries.
 *
 * Every function may be called on any thread, and under the lock of a later part. */
#ifndef DTF_CONTROL_PEERS_CALLS_H
#define DTF_CONTROL_PEERS_CALLS_H

#include "base/clock.h"
#include "base/job.h"
#include "control/part.h"

#include <protobuf-c/protobuf-c.h>

extern const struct part calls_part;

struct call_spec {
    const char *action; /* Errors begin "ACTION TASK: ", or without one, give the cause only. Static. */
    const char *task;   /* "JOB:INDEX" or "HOST:PORT"; it may be the node's own. Copied. */
    const char *method; /* "/package.Service/Method", in static storage. */
    const ProtobufCMessageDescriptor *response_type;
    uint64_t deadline_ns; /* Over all attempts; 0 is none. */
    bool wait_for_peer;   /* Unless GRPC_FAIL_FAST says otherwise. */
    bool one_try;         /* Never waits and is never retried, whatever is set: its failure is the news. */
    bool background;      /* These two are as in client_target. A background call is not counted. */
    bool redial;
    bool uncounted; /* Left out of the statistics' grpc_calls. */
};

/* Runs on a thread of the node's, outside any lock, and must not block. `response` is NULL with an error, and
 * is valid until this returns. */
typedef void (*call_done_fn)(void *context, const dtf_error *error, void *response);

/* Does not block, and runs no callback. If this returns DTF_OK, `done` runs exactly once: at the latest when
 * the node stops or loses the task. `*operation` is for dtf_cancel, and is set before `done` can run; it may
 * be NULL. */
dtf_code call_start(struct calls *calls, const struct call_spec *spec, const ProtobufCMessage *request,
                    call_done_fn done, void *context, dtf_operation *operation, dtf_error *error);

/* The blocking form, under no lock. Free `*response` with message_free; `response` may be NULL. */
dtf_code call_wait(struct calls *calls, const struct call_spec *spec, const ProtobufCMessage *request,
                   void **response, dtf_error *error);

/* Whether a call or a receive waits for its peer, given what its caller asked for. */
bool call_waits(const struct calls *calls, bool wait_for_peer);

/* Whether a call that has been retried `retries` times, and has now failed so, is made again. If so, `*at` is
 * when. */
bool call_retry_at(const struct calls *calls, dtf_code code, uint32_t retries, uint64_t *at);

/* Runs a job where a call's callback might. False if the node has stopped. */
bool calls_post(struct calls *calls, struct job *job, void (*run)(struct job *job));

/* For dtf_cancel. */
void call_cancel(struct calls *calls, uint64_t id);

#endif
