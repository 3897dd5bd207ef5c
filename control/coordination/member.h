/* A member's side of a session. Every function needs the part's lock, unless its comment says otherwise. */
#ifndef DTF_CONTROL_COORDINATION_MEMBER_H
#define DTF_CONTROL_COORDINATION_MEMBER_H

#include "control/coordination/roster.h"
#include "control/coordination/state.h"

#include <dtf/callback.h>

/* The coordinator times a call out, in order to say who is missing. This is how long its answer may take. */
#define ANSWER_GRACE_MS 5000

/* Whom a closing member tells the node to give up on. */
enum loss {
    LOSS_AS_LISTED,
    LOSS_OF_COORDINATOR,
    LOSS_OF_ALL /* The others go on without it. */
};

struct dtf_member {
    /* Fixed once it is created. */
    struct coordination *part;
    uint64_t number;
    dtf_member_options options;
    char **jobs;

    /* Fixed once it is connected; until then, the connecting thread's. */
    struct roster roster;
    uint32_t rank;
    char coordinator[CONFIG_TASK_SIZE];

    LIST_ENTRY(dtf_member) link;
    dtf_membership state;
    bool connecting, destroying;
    bool shut_down; /* The coordinator has said that the session ended well. */
    bool leaving;   /* The failure that it causes is not its concern. */
    uint64_t session;
    size_t users; /* Blocked callers, calls and jobs. It is freed only without any. */
    uint32_t busy_slots;
    uint64_t arrivals;

    struct timer tick;
    bool answered;
    uint64_t missed;
    uint64_t refused; /* The latest of those, at which nothing listened at the coordinator's address. */
    dtf_error last_miss;
    dtf_operation heartbeat, watch; /* 0 unless that call is under way. */

    /* Fixed once it is closed. */
    struct failure ending;
    enum loss loss;
    bool notify, reported;
    struct job wind_up;
    bool winding_up; /* Closed, but the node and the user have yet to be told. */
};

/* Counts the caller as a user, if the member is in that state. */
dtf_code member_enter(dtf_member *member, dtf_membership state, dtf_error *error);
void member_exit(dtf_member *member);

/* Releases the lock until the state of a member may have changed, or one of its calls has ended. */
void members_await_change(struct coordination *part);

/* Closes it for a failure, unless it is closed. */
void member_fail(dtf_member *member, const dtf_error *cause, enum loss loss, bool reported);

/* Acts on what a call's result says of the session. True if the session is over. */
bool member_hear(dtf_member *member, const dtf_error *error, const Dtf__CoordinationReply *reply);

/* A blocking call to the coordinator. */
struct question {
    const char *method;
    const ProtobufCMessage *request;
    uint64_t timeout_ms;
    uint64_t *timeout_field; /* In the request, if the coordinator keeps the time. */
    uint64_t grace_ms;
    bool once; /* Otherwise it is repeated while the coordinator is unavailable. */
    /* Optional. Runs on a thread of the node's, without the lock. */
    dtf_code (*read)(void *context, const Dtf__CoordinationReply *reply, dtf_error *error);
    void *context;
};

/* For a user of the member. Releases the lock while it waits. Fails when the member closes. */
dtf_code member_ask(dtf_member *member, const struct question *question, dtf_error *error);

/* With its session and rank. Needs no lock once the member is connected. */
Dtf__CoordinationRequest member_request(const dtf_member *member);

/* The Watch leaves ahead of the member's later calls, so a coordinator that has had one of those notices its
 * death at once. False if memory ran out. */
bool heartbeats_start(dtf_member *member);

/* What the part's functions of these names do to members. The last is without the lock. */
void members_stop(struct coordination *part);
void members_drain(struct coordination *part);
void members_lose_task(struct coordination *part, const char *task, const dtf_error *cause);
void members_destroy(struct coordination *part);

#endif
