/* A member's heartbeats, and the Watch through which it hears at once that its session has ended. */
#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/member.h"
#include "control/peers/calls.h"
#include "control/rpc/client.h"

#include <inttypes.h>

static bool is_refusal(dtf_code code)
{
    return code != DTF_UNAVAILABLE && code != DTF_DEADLINE_EXCEEDED && code != DTF_CANCELLED &&
           code != DTF_UNKNOWN && code != DTF_RESOURCE_EXHAUSTED && code != DTF_INTERNAL;
}

static void on_heartbeat(void *context, const dtf_error *error, void *reply)
{
    dtf_member *member = context;
    struct coordination *part = member->part;
    pthread_mutex_lock(&part->lock);
    member->heartbeat = 0;
    member->answered |= !error;
    member->last_miss = error ? *error : (dtf_error){0};
    if (member->state == DTF_MEMBER_CONNECTED && !member_hear(member, error, reply) && error &&
        is_refusal(error->code))
        member_fail(member, error, LOSS_OF_COORDINATOR, true);
    member_exit(member);
    pthread_mutex_unlock(&part->lock);
}

static void on_watch(void *context, const dtf_error *error, void *reply)
{
    dtf_member *member = context;
    struct coordination *part = member->part;
    pthread_mutex_lock(&part->lock);
    member->watch = 0;
    if (!error)
        member_hear(member, NULL, reply);
    member_exit(member);
    pthread_mutex_unlock(&part->lock);
}

/* Does nothing if the last such call is outstanding. */
static void call(dtf_member *member, const char *method, call_done_fn done, dtf_operation *outstanding)
{
    if (*outstanding)
        return;
    Dtf__CoordinationRequest request = member_request(member);
    struct call_spec spec = {.task = member->coordinator,
                             .method = method,
                             .response_type = &dtf__coordination_reply__descriptor,
                             .uncounted = true};
    dtf_operation operation;
    if (call_start(member->part->calls, &spec, &request.base, done, member, &operation, &member->last_miss) !=
        DTF_OK)
        return;
    *outstanding = operation;
    member->users++;
}

/* Misses are counted in ticks, not read from the clock, so a stall of this process is one miss at most. */
static void tick(struct timer *timer)
{
    static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "send a heartbeat: out of memory"};
    dtf_member *member = CONTAINER_OF(timer, dtf_member, tick);
    member->missed = member->answered ? 0 : member->missed + 1;
    member->answered = false;
    member->refused =
        member->missed > 0 && client_error_shows_death(&member->last_miss) ? member->refused + 1 : 0;
    bool is_dead =
        member->refused >= 2 && member->refused * member->options.heartbeat_interval_ms >= DEATH_GRACE_MS;
    if ((is_dead || member->missed > member->options.max_missed_heartbeats) &&
        member->state == DTF_MEMBER_CONNECTED && strcmp(member->coordinator, member->part->self->name) != 0) {
        dtf_error cause;
        error_format(
            &cause, DTF_UNAVAILABLE, "the coordinator %s has missed %" PRIu64 " heartbeats in a row: %s",
            member->coordinator, member->missed,
            member->last_miss.code != DTF_OK ? member->last_miss.message : "it is frozen or unreachable");
        member_fail(member, &cause, LOSS_OF_COORDINATOR, false);
    } else if (!heartbeats_start(member)) {
        member_fail(member, &no_memory, LOSS_AS_LISTED, false);
    }
}

bool heartbeats_start(dtf_member *member)
{
    if (!scheduler_arm(&member->part->scheduler, &member->tick,
                       deadline_after(member->options.heartbeat_interval_ms), tick))
        return false;
    call(member, COORDINATION_METHOD("Watch"), on_watch, &member->watch);
    call(member, COORDINATION_METHOD("Heartbeat"), on_heartbeat, &member->heartbeat);
    return true;
}
