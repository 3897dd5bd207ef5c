/* How the coordinator forms a session. The first to arrive says who takes part, not the coordinator's own
 * cluster: after a loss, the survivors update theirs in any order. */
#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/session.h"

#include <inttypes.h>

static void answer(struct parked *parked, const struct session *session)
{
    Dtf__CoordinationReply reply = DTF__COORDINATION_REPLY__INIT;
    reply.session = session->id;
    parked_answer(parked, &reply.base);
}

static void release(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    call->session->connecting--;
}

static void discard_if_empty(struct session *session)
{
    if (session->connecting == 0)
        session_discard(session, NULL);
}

static void abandoned(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    discard_if_empty(call->session);
}

static bool never_came(const void *session, uint32_t rank)
{
    return !((const struct session *)session)->seats[rank].has_come;
}

static bool is_absent(const void *session, uint32_t rank)
{
    return !((const struct session *)session)->seats[rank].connect;
}

static void expire(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    struct session *session = call->session;
    char list[ROSTER_LIST_SIZE];
    /* Those who gave up before this one did so for the same cause. */
    if (roster_list(&session->roster, never_came, session, list) == 0)
        roster_list(&session->roster, is_absent, session, list);
    dtf_error error;
    error_format(&error, DTF_DEADLINE_EXCEEDED, "timed out waiting for %s", list);
    parked_refuse(&call->parked, &error);
    discard_if_empty(session);
}

static dtf_code refuse_twice(const char *task, dtf_error *error)
{
    return error_set(error, DTF_ALREADY_EXISTS, "%s has connected twice; give each process a task of its own",
                     task);
}

static dtf_code take_seat(struct member_call *call, struct session *session,
                          const Dtf__ConnectRequest *request, dtf_error *error)
{
    dtf_code code = roster_check_rank(&session->roster, request->rank, error);
    if (code != DTF_OK)
        return code;
    call->session = session;
    call->rank = request->rank;
    struct seat *seat = seat_of(call);
    if (seat->connect && seat->incarnation != request->incarnation)
        return refuse_twice(task_of(call), error);
    struct parking how = {&seat->connect, &session->waiting, request->timeout_ms,
                          expire,         release,           .abandoned = abandoned};
    if ((code = parked_wait(&call->parked, &how, error)) != DTF_OK)
        return code;
    seat->has_come = true;
    seat->incarnation = request->incarnation;
    seat->member = request->member;
    seat->interval_ms = request->heartbeat_interval_ms;
    seat->patience_ms = request->heartbeat_interval_ms * ((uint64_t)request->max_missed_heartbeats + 1);
    session->shortest_interval_ms = MIN(session->shortest_interval_ms, request->heartbeat_interval_ms);
    session->longest_interval_ms = MAX(session->longest_interval_ms, request->heartbeat_interval_ms);
    session->connecting++;
    return DTF_OK;
}

static dtf_code name_caller(const Dtf__ConnectRequest *request, char task[CONFIG_TASK_SIZE], dtf_error *error)
{
    struct roster roster;
    dtf_code code = roster_parse(request->roster, &roster, error);
    if (code != DTF_OK)
        return code;
    if ((code = roster_check_rank(&roster, request->rank, error)) == DTF_OK)
        memcpy(task, roster.names[request->rank], strlen(roster.names[request->rank]) + 1);
    roster_free(&roster);
    return code;
}

/* Nobody knows who is right, so all of them fail. */
static dtf_code disagree(struct session *session, const Dtf__ConnectRequest *request, dtf_error *error)
{
    char task[CONFIG_TASK_SIZE];
    dtf_code code = name_caller(request, task, error);
    if (code != DTF_OK)
        return code;
    error_format(error, DTF_INVALID_ARGUMENT,
                 "members disagree on who takes part: %s says %.200s, and %s says %.200s; give them the same "
                 "cluster and jobs",
                 task_of(call_of(LIST_FIRST(&session->waiting))), session->roster.text, task,
                 request->roster);
    session_discard(session, error);
    return DTF_INVALID_ARGUMENT;
}

/* For a caller that is no member of the session that runs. DTF_OK means that the session has made way. */
static dtf_code displace(struct session *session, const Dtf__ConnectRequest *request, dtf_error *error)
{
    char task[CONFIG_TASK_SIZE];
    uint32_t rank = request->rank;
    if (rank >= session->roster.count || strcmp(request->roster, session->roster.text) != 0) {
        dtf_code code = name_caller(request, task, error);
        if (code != DTF_OK)
            return code;
        rank = roster_rank(&session->roster, task);
    }
    if (rank == session->roster.count || session->phase == SESSION_CLOSING)
        return error_set(error, DTF_UNAVAILABLE, "a session of %.200s has yet to end", session->roster.text);

    struct seat *seat = &session->seats[rank];
    const char *name = session->roster.names[rank];
    bool same_node = seat->incarnation == request->incarnation;
    if (same_node || seat->cut_off) {
        dtf_error cause;
        error_format(&cause, DTF_ABORTED, "%s %s", name,
                     same_node ? "left without shutting down" : "has restarted");
        session_fail(session, &cause, rank);
        return DTF_OK;
    }
    /* A restart or a second process: the member's next heartbeat, or its absence, tells which. */
    if (seat->rival == request->incarnation && seat->outlived_rival)
        return refuse_twice(name, error);
    seat->rival = request->incarnation;
    seat->outlived_rival = false;
    return error_set(error, DTF_UNAVAILABLE, "another process is connected as %s", name);
}

static bool is_repeat(const struct session *session, const Dtf__ConnectRequest *request)
{
    return session->phase == SESSION_LIVE && request->rank < session->roster.count &&
           session->seats[request->rank].incarnation == request->incarnation &&
           session->seats[request->rank].member == request->member &&
           strcmp(request->roster, session->roster.text) == 0;
}

dtf_code serve_connect(struct member_call *call, const Dtf__ConnectRequest *request, dtf_error *error)
{
    if (request->version != COORDINATION_VERSION)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the caller speaks version %" PRIu32 " of the protocol, and the coordinator %" PRIu32
                         "; run the same release of dtf on both",
                         request->version, COORDINATION_VERSION);
    if (request->heartbeat_interval_ms == 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "the heartbeat interval is 0");

    dtf_code code;
    struct session *session = call->part->session;
    if (session && is_repeat(session, request)) {
        answer(&call->parked, session);
        return DTF_OK;
    }
    if (session && session->phase != SESSION_FORMING) {
        if ((code = displace(session, request, error)) != DTF_OK)
            return code;
        session = NULL;
    }
    if (session && strcmp(request->roster, session->roster.text) != 0)
        return disagree(session, request, error);
    if (!session && (code = session_form(call->part, request->roster, &session, error)) != DTF_OK)
        return code;
    if ((code = take_seat(call, session, request, error)) != DTF_OK) {
        discard_if_empty(session);
        return code;
    }
    if (session->connecting < session->roster.count)
        return DTF_OK;
    if (session_begin(session, error) != DTF_OK)
        session_discard(session, error);
    else
        while (!LIST_EMPTY(&session->waiting))
            answer(LIST_FIRST(&session->waiting), session);
    return DTF_OK;
}
