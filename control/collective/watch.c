/* How a group ends. Each member keeps a call open at its two neighbours in the ring, and at the leader. A
 * member answers once it has completed all that it ever will, with that count and the cause, and so the cause
 * goes round the ring with or without the leader. A call that fails says that its task is gone. */
#include "base/clock.h"
#include "base/error.h"
#include "control/collective/group.h"
#include "control/collective/leader.h"
#include "control/peers/calls.h"

#define GRACE_NS (5 * NS_PER_S)

void group_fail_from(dtf_group *group, uint64_t instance, const dtf_error *cause)
{
    instance = MAX(instance, group->completed);
    if (instance >= group->limit)
        return;
    group->limit = instance;
    group->cause_is_silence = false;
    error_copy(&group->cause, cause);
}

void group_give_up(dtf_group *group, dtf_code code, const char *what)
{
    dtf_error cause;
    error_format(&cause, code, "%s %s", group->part->self->name, what);
    group_fail_from(group, group->completed, &cause);
}

static void start_grace(dtf_group *group)
{
    if (group->give_up_at == CLOCK_NEVER)
        group->give_up_at = clock_now() + GRACE_NS;
}

void group_note_symptom(dtf_group *group, const dtf_error *symptom)
{
    if (group->symptom.code != DTF_OK)
        return;
    error_format(&group->symptom, symptom->code, "on %s, %s", group->part->self->name, symptom->message);
    start_grace(group);
}

/* A predecessor that completed this instance has delivered all of it. And until something has arrived, only
 * the leader could tell a disagreement from a wait. */
static bool waits_in_vain(const dtf_group *group)
{
    bool heard = group->phase == PHASE_MOVING && group->ring.heard;
    return (group->predecessor_gone && group->ring.receiving > 0) || (group->leader_gone && !heard);
}

static void end(dtf_group *group)
{
    group->ended = true;
    ring_halt(&group->ring);
    if (group->call != 0)
        call_cancel(group->part->calls, group->call);
    for (size_t i = 0; i < WATCHED_COUNT; i++)
        wire_send_ending(group->watches[i].incoming, group->completed, &group->cause);
    /* Or the news that the leader has stopped might overtake the reason why it did. */
    leader_end_group(group->part, group->id, group->completed, &group->cause);
}

void group_review(dtf_group *group)
{
    if (group->ended)
        return;
    if (group->ring.failure.code != DTF_OK)
        group_note_symptom(group, &group->ring.failure);
    bool is_stuck = group->symptom.code != DTF_OK;
    bool is_late = group->give_up_at != CLOCK_NEVER && clock_now() >= group->give_up_at;
    if (is_late)
        group->give_up_at = CLOCK_NEVER;
    if (is_stuck && is_late && !group->cause_is_silence)
        group_fail_from(group, group->completed, &group->symptom);
    else if ((is_stuck && group->cause_is_silence) || (is_late && waits_in_vain(group)))
        group->limit = group->completed;
    if (group->completed >= group->limit)
        end(group);
}

/* The task may have completed the instance that is under way, and then this member still can. */
static void note_silence(dtf_group *group, enum watched watched, const dtf_error *error)
{
    bool may_complete = watched == WATCHED_LEADER ? group->phase != PHASE_IDLE : group->phase == PHASE_MOVING;
    uint64_t instance = group->completed + may_complete;
    if (instance >= group->limit) {
        group->cause_is_silence |= group->cause.code == DTF_UNAVAILABLE;
        return;
    }
    const char *task = watched == WATCHED_LEADER        ? group->leader
                       : watched == WATCHED_PREDECESSOR ? group->ring.predecessor
                                                        : group->ring.successor;
    dtf_error cause;
    error_format(&cause, DTF_UNAVAILABLE, "%s%s is gone (%s)", watched == WATCHED_LEADER ? "the leader " : "",
                 task, error->message);
    group_fail_from(group, instance, &cause);
    group->cause_is_silence = true;
}

static void note_ending(dtf_group *group, enum watched watched, const dtf_error *error,
                        const Collective__Ending *ending)
{
    if (ending) {
        dtf_error cause;
        wire_read_ending(ending, &cause);
        group_fail_from(group, ending->instance, &cause);
    } else if (watched == WATCHED_LEADER && error->code == DTF_NOT_FOUND) {
        /* The group ended before the watch arrived, and the neighbours will say why. */
        return;
    } else {
        note_silence(group, watched, error);
    }
    if (watched == WATCHED_SUCCESSOR) {
        ring_lose_successor(&group->ring);
        return;
    }
    group->leader_gone |= watched == WATCHED_LEADER;
    group->predecessor_gone |= watched == WATCHED_PREDECESSOR;
    start_grace(group);
}

static void on_watch_ended(void *context, const dtf_error *error, void *ending)
{
    struct watch *watch = context;
    dtf_group *group = watch->group;
    pthread_mutex_lock(&group->part->lock);
    watch->call = 0;
    if (!group->ended)
        note_ending(group, (enum watched)(watch - group->watches), error, ending);
    pthread_cond_broadcast(&group->part->changed);
    group_update_and_unlock(group);
}

static void open_watch(dtf_group *group, enum watched watched, const char *task,
                       const ProtobufCMessage *request)
{
    struct watch *watch = &group->watches[watched];
    struct call_spec spec = {.action = "watch",
                             .task = task,
                             .method = watched == WATCHED_LEADER ? METHOD_WATCH_LEADER : METHOD_WATCH_MEMBER,
                             .response_type = &collective__ending__descriptor,
                             .one_try = true};
    watch->group = group;
    dtf_operation call;
    dtf_error error;
    if (call_start(group->part->calls, &spec, request, on_watch_ended, watch, &call, &error) == DTF_OK)
        watch->call = call;
    else
        group_fail_from(group, 0, &error);
}

static void watch_neighbour(dtf_group *group, enum watched watched, uint32_t distance)
{
    const struct member *member = &group->members[(group->rank + distance) % group->size];
    Collective__WatchMemberRequest request = COLLECTIVE__WATCH_MEMBER_REQUEST__INIT;
    request.ticket = member->ticket;
    request.from_successor = watched == WATCHED_PREDECESSOR;
    open_watch(group, watched, member->task, &request.base);
}

void watches_open(dtf_group *group)
{
    Collective__WatchLeaderRequest request = COLLECTIVE__WATCH_LEADER_REQUEST__INIT;
    request.group_id = group->id;
    request.rank = group->rank;
    open_watch(group, WATCHED_LEADER, group->leader, &request.base);
    if (group->size > 1) {
        watch_neighbour(group, WATCHED_PREDECESSOR, group->size - 1);
        watch_neighbour(group, WATCHED_SUCCESSOR, 1);
    }
}

void watches_close(dtf_group *group)
{
    for (size_t i = 0; i < WATCHED_COUNT; i++)
        if (group->watches[i].call != 0)
            call_cancel(group->part->calls, group->watches[i].call);
}

void watches_serve(void *context, struct server_call *call, void *request)
{
    static const dtf_error left = {DTF_NOT_FOUND, "it has left the group, or restarted"};
    struct collectives *part = parts_of(context)->collectives;
    const Collective__WatchMemberRequest *asked = request;
    pthread_mutex_lock(&part->lock);
    dtf_group *group;
    LIST_FOREACH(group, &part->groups, link)
        if (group->ticket == asked->ticket)
            break;
    if (group) {
        struct watch *watch =
            &group->watches[asked->from_successor ? WATCHED_SUCCESSOR : WATCHED_PREDECESSOR];
        wire_park(part, call, &watch->incoming, NULL, NULL);
        watch->has_come = true;
        if (group->ended)
            wire_send_ending(watch->incoming, group->completed, &group->cause);
        pthread_cond_broadcast(&part->changed);
    } else {
        server_call_finish(call, &left);
    }
    pthread_mutex_unlock(&part->lock);
}
