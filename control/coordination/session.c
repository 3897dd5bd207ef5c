#include "control/coordination/session.h"

#include "base/error.h"
#include "base/macros.h"

#include <inttypes.h>
#include <stdlib.h>

static void session_free(struct session *session)
{
    scheduler_disarm(&session->part->scheduler, &session->timer);
    session->part->session = NULL;
    for (uint32_t rank = 0; rank < session->roster.count; rank++)
        free(session->seats[rank].devices);
    grpc_slice_unref(session->topology);
    store_free(&session->store);
    table_free(&session->gets);
    table_free(&session->barriers);
    roster_free(&session->roster);
    free(session);
}

dtf_code session_form(struct coordination *part, const char *text, struct session **created, dtf_error *error)
{
    struct roster roster;
    dtf_code code = roster_parse(text, &roster, error);
    if (code != DTF_OK)
        return code;
    struct session *session = calloc(1, sizeof *session + roster.count * sizeof(struct seat));
    if (!session) {
        roster_free(&roster);
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    }
    uint64_t id = hash_word(part->self->incarnation, ++part->sessions_made);
    session->part = part;
    session->id = MAX(id, 1);
    session->roster = roster;
    session->own_rank = roster_rank(&roster, part->self->name);
    session->shortest_interval_ms = UINT32_MAX;
    session->topology = grpc_empty_slice();
    store_init(&session->store, part->self->incarnation);
    table_init(&session->gets);
    table_init(&session->barriers);
    *created = part->session = session;
    return DTF_OK;
}

void session_discard(struct session *session, const dtf_error *error)
{
    while (!LIST_EMPTY(&session->waiting))
        parked_refuse(LIST_FIRST(&session->waiting), error);
    session_free(session);
}

void session_answer_ended(struct parked *parked)
{
    struct failure *ending = &call_of(parked)->part->ending;
    Dtf__SessionFailure failure = DTF__SESSION_FAILURE__INIT;
    failure.code = ending->error.code;
    failure.message = ending->error.message;
    failure.lost_ranks = ending->lost_ranks;
    failure.n_lost_ranks = ending->lost_count;
    failure.coordinator_lost = ending->coordinator_lost;
    Dtf__CoordinationReply reply = DTF__COORDINATION_REPLY__INIT;
    reply.failure = &failure;
    parked_answer(parked, &reply.base);
}

/* `lost` may be NULL. Without memory for the ranks, the members still learn the cause. */
static void end(struct session *session, const dtf_error *cause, bool (*lost)(const void *, uint32_t))
{
    struct coordination *part = session->part;
    struct failure *ending = &part->ending;
    part->ended_id = session->id;
    free(ending->lost_ranks);
    *ending = (struct failure){.error = *cause,
                               .lost_ranks = lost ? malloc(session->roster.count * sizeof(uint32_t)) : NULL,
                               .coordinator_lost = part->stopped};
    for (uint32_t rank = 0; lost && ending->lost_ranks && rank < session->roster.count; rank++)
        if (lost(session, rank))
            ending->lost_ranks[ending->lost_count++] = rank;
    while (!LIST_EMPTY(&session->waiting))
        session_answer_ended(LIST_FIRST(&session->waiting));
    session_free(session);
}

static const struct seat *seat_at(const void *session, uint32_t rank)
{
    return &((const struct session *)session)->seats[rank];
}

static bool is_overdue(const void *session, uint32_t rank)
{
    const struct seat *seat = seat_at(session, rank);
    bool is_dead = seat->cut_off && seat->cut_off_ms > MAX(DEATH_GRACE_MS, 2 * (uint64_t)seat->interval_ms);
    return !seat->has_shut_down && (is_dead || seat->silent_ms > seat->patience_ms);
}

static bool is_cut_off(const void *session, uint32_t rank)
{
    const struct seat *seat = seat_at(session, rank);
    return seat->cut_off && !seat->has_shut_down && !seat->has_left && !is_overdue(session, rank);
}

static bool is_gone(const void *session, uint32_t rank)
{
    return seat_at(session, rank)->has_left || is_overdue(session, rank) || is_cut_off(session, rank);
}

/* The heartbeats end with the session, so a death that they have yet to show is reported now or never. */
void session_fail(struct session *session, const dtf_error *cause, uint32_t lost_rank)
{
    if (lost_rank < session->roster.count)
        session->seats[lost_rank].has_left = true;
    dtf_error error = *cause;
    char list[ROSTER_LIST_SIZE];
    if (roster_list(&session->roster, is_cut_off, session, list) > 0)
        error_format(&error, cause->code, "%s; the coordinator had lost its connection to %s", cause->message,
                     list);
    end(session, &error, is_gone);
}

/* Silence is counted in looks, not read from the clock, and only while some heartbeat gets through. So the
 * time for which the coordinator itself was stalled is held against nobody. */
static void look_for_silence(struct timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    uint32_t period_ms = session->shortest_interval_ms;
    bool hearing = session->silent_ms < session->longest_interval_ms;
    session->silent_ms += period_ms;
    for (struct seat *seat = session->seats; seat < session->seats + session->roster.count; seat++) {
        seat->silent_ms += hearing || seat->cut_off ? period_ms : 0;
        seat->cut_off_ms = seat->cut_off ? seat->cut_off_ms + period_ms : 0;
    }

    dtf_error error;
    char list[ROSTER_LIST_SIZE];
    if (roster_list(&session->roster, is_overdue, session, list) > 0)
        error_format(&error, DTF_UNAVAILABLE, "heartbeats have stopped from %s: dead, frozen or unreachable",
                     list);
    else if (scheduler_arm(&session->part->scheduler, timer, deadline_after(period_ms), look_for_silence))
        return;
    else
        error_format(&error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    session_fail(session, &error, session->roster.count);
}

dtf_code session_begin(struct session *session, dtf_error *error)
{
    if (!scheduler_arm(&session->part->scheduler, &session->timer,
                       deadline_after(session->shortest_interval_ms), look_for_silence))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    session->phase = SESSION_LIVE;
    return DTF_OK;
}

dtf_code serve_heartbeat(struct member_call *call, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    (void)request;
    (void)error;
    call->session->silent_ms = 0;
    seat_of(call)->silent_ms = seat_of(call)->cut_off_ms = 0;
    seat_of(call)->outlived_rival = true;
    answer_plainly(&call->parked);
    return DTF_OK;
}

static void finish_closing(struct session *session)
{
    static const dtf_error shut_down = {DTF_OK, ""};
    end(session, &shut_down, NULL);
}

static void stop_lingering(struct timer *timer)
{
    finish_closing(CONTAINER_OF(timer, struct session, timer));
}

static void note_left(struct session *session, struct seat *seat)
{
    if (seat->has_left)
        return;
    seat->has_left = true;
    if (++session->left == session->roster.count)
        finish_closing(session);
}

static void watch_broke(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    seat_of(call)->cut_off = true;
    if (call->session->phase == SESSION_CLOSING)
        note_left(call->session, seat_of(call));
}

dtf_code serve_watch(struct member_call *call, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    (void)request;
    struct seat *seat = seat_of(call);
    seat->cut_off = false;
    return parked_wait(
        &call->parked,
        &(struct parking){.slot = &seat->watch, .list = &call->session->waiting, .abandoned = watch_broke},
        error);
}

/* The coordinator's own member is answered last, since its process may then exit, and take with it the
 * answers that are still on their way. */
static void start_closing(struct session *session)
{
    session->phase = SESSION_CLOSING;
    for (uint32_t rank = 0; rank < session->roster.count; rank++) {
        struct seat *seat = &session->seats[rank];
        seat->has_left = rank == session->own_rank || seat->cut_off;
        session->left += seat->has_left;
        if (seat->shutdown && rank == session->own_rank)
            scheduler_disarm(&session->part->scheduler, &seat->shutdown->timer);
        else
            answer_plainly(seat->shutdown);
    }
    if (session->left == session->roster.count ||
        !scheduler_arm(&session->part->scheduler, &session->timer, deadline_after(SHUTDOWN_LINGER_MS),
                       stop_lingering))
        finish_closing(session);
}

static bool is_running(const void *session, uint32_t rank)
{
    return !seat_at(session, rank)->has_shut_down;
}

static void expire_shutdown(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    struct session *session = call->session;
    char list[ROSTER_LIST_SIZE];
    roster_list(&session->roster, is_running, session, list);
    dtf_error error;
    error_format(&error, DTF_DEADLINE_EXCEEDED,
                 "the shutdown of %s timed out after %" PRIu64 " ms without %s", task_of(call),
                 parked->how.timeout_ms, list);
    session_fail(session, &error, session->roster.count);
}

dtf_code serve_shutdown(struct member_call *call, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    struct session *session = call->session;
    struct seat *seat = seat_of(call);
    if (session->phase == SESSION_CLOSING) {
        answer_plainly(&call->parked);
        return DTF_OK;
    }
    struct parking how = {&seat->shutdown, &session->waiting, request->timeout_ms, .expire = expire_shutdown};
    dtf_code code = parked_wait(&call->parked, &how, error);
    if (code != DTF_OK)
        return code;
    session->shut_down += !seat->has_shut_down;
    seat->has_shut_down = true;
    if (session->shut_down == session->roster.count)
        start_closing(session);
    return DTF_OK;
}

dtf_code serve_leave(struct member_call *call, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    (void)request;
    (void)error;
    if (call->session->phase == SESSION_CLOSING) {
        answer_plainly(&call->parked);
        note_left(call->session, seat_of(call));
        return DTF_OK;
    }
    dtf_error cause;
    error_format(&cause, DTF_ABORTED, "%s left without shutting down", task_of(call));
    session_fail(call->session, &cause, call->rank);
    answer_plainly(&call->parked);
    return DTF_OK;
}

void session_stop(struct coordination *part)
{
    struct session *session = part->session;
    if (!session)
        return;
    dtf_error cause;
    error_format(&cause, DTF_UNAVAILABLE, "the coordinator %s has stopped", part->self->name);
    if (session->phase == SESSION_FORMING)
        session_discard(session, &cause);
    else if (session->phase == SESSION_LIVE)
        session_fail(session, &cause, session->roster.count);
    else
        finish_closing(session);
}

void session_lose_task(struct coordination *part, const char *task, const dtf_error *cause)
{
    struct session *session = part->session;
    if (!session || session->phase != SESSION_LIVE)
        return;
    uint32_t rank = roster_rank(&session->roster, task);
    if (rank < session->roster.count)
        session_fail(session, cause, rank);
}
