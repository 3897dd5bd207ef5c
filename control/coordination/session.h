/* The coordinator's side of a session. Every function needs the part's lock. */
#ifndef DTF_CONTROL_COORDINATION_SESSION_H
#define DTF_CONTROL_COORDINATION_SESSION_H

#include "control/coordination/roster.h"
#include "control/coordination/state.h"
#include "control/coordination/store.h"
#include "control/rpc/parked.h"

/* A member's call to the coordinator. */
struct member_call {
    struct parked parked;
    struct coordination *part;
    struct session *session;
    uint32_t rank;
    dtf_bytes name; /* A key, or a barrier's. */
    struct table_entry key_link;

    uint32_t slot;
    uint64_t serial;
    struct barrier *barrier;
    LIST_ENTRY(member_call) barrier_link;
};

static inline struct member_call *call_of(struct parked *parked)
{
    return (struct member_call *)parked;
}

enum session_phase {
    SESSION_FORMING,
    SESSION_LIVE,
    SESSION_CLOSING /* All have shut down, and some have yet to confirm that they know. */
};

/* One member, as the coordinator knows it. */
struct seat {
    uint64_t incarnation, member;
    struct parked *connect, *watch, *shutdown;
    bool has_come; /* While forming: it has waited, though it may have given up. */
    bool has_shut_down, has_left;

    uint64_t patience_ms, silent_ms;
    bool cut_off;        /* Its Watch broke, as it does when its process ends. */
    uint64_t cut_off_ms; /* Since then, or since its last heartbeat. */
    uint32_t interval_ms;
    /* Another node that says it is this task, and whether the member has been heard since. */
    uint64_t rival;
    bool outlived_rival;

    uint32_t waiting_gets;
    struct {
        struct parked *waiting;
        uint64_t passed; /* The serial of the last arrival that did. */
    } slots[DTF_MAX_BARRIERS];

    bool has_devices;
    uint32_t device_count;
    void *devices;
    size_t devices_size;
    struct parked *topology;
};

struct session {
    struct coordination *part;
    uint64_t id;
    enum session_phase phase;
    struct roster roster;
    uint32_t own_rank; /* roster.count if the coordinator takes no part. */
    struct parked_list waiting;
    uint32_t connecting, shut_down, left, with_devices; /* Counts of seats. */

    struct timer timer; /* The next look at who is silent, or the end of closing. */
    uint32_t shortest_interval_ms, longest_interval_ms;
    uint64_t silent_ms; /* Since any heartbeat. */

    struct store store;
    struct table gets, barriers;
    size_t device_count;
    grpc_slice topology; /* Once all seats have devices. */
    struct seat seats[];
};

/* Makes it the node's, in the phase SESSION_FORMING. */
dtf_code session_form(struct coordination *part, const char *roster, struct session **session,
                      dtf_error *error);

/* Refuses the calls that it holds, and frees it. */
void session_discard(struct session *session, const dtf_error *error);

/* Goes live. */
dtf_code session_begin(struct session *session, dtf_error *error);

/* Tells every member, and frees it. `lost_rank` is roster.count for none. */
void session_fail(struct session *session, const dtf_error *cause, uint32_t lost_rank);

/* Answers a call to the session that ended last. */
void session_answer_ended(struct parked *parked);

/* What the part's functions of these names do on a coordinator. */
void session_stop(struct coordination *part);
void session_lose_task(struct coordination *part, const char *task, const dtf_error *cause);

/* The methods. If one fails, the caller refuses the call. But for the first, they get a call whose session
 * and rank are set and valid. */
dtf_code serve_connect(struct member_call *call, const Dtf__ConnectRequest *request, dtf_error *error);
typedef dtf_code serve_fn(struct member_call *call, const Dtf__CoordinationRequest *request,
                          dtf_error *error);
serve_fn serve_heartbeat, serve_watch, serve_shutdown, serve_leave, serve_topology, serve_set, serve_get,
    serve_barrier;

/* For a reply that says nothing but that the call has succeeded. Does nothing for NULL. */
void answer_plainly(struct parked *parked);

/* For a reply that many calls share. */
dtf_code reply_pack(const Dtf__CoordinationReply *reply, grpc_slice *packed, dtf_error *error);

static inline struct seat *seat_of(const struct member_call *call)
{
    return &call->session->seats[call->rank];
}

static inline const char *task_of(const struct member_call *call)
{
    return call->session->roster.names[call->rank];
}

#endif
