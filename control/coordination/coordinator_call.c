/* A member's blocking call to its coordinator. Only heartbeats decide that a coordinator is gone, so a call
 * that loses its connection is made again. */
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/thread.h"
#include "control/coordination/member.h"
#include "control/peers/calls.h"

#define FIRST_PAUSE_MS 10
#define LONGEST_PAUSE_MS 500

struct attempt {
    dtf_member *member;
    const struct question *question;
    bool done;
    dtf_error error;
};

static void on_reply(void *context, const dtf_error *error, void *response)
{
    struct attempt *attempt = context;
    const Dtf__CoordinationReply *reply = response;
    const struct question *question = attempt->question;
    struct coordination *part = attempt->member->part;
    if (error)
        attempt->error = *error;
    else if (reply->failure)
        error_format(&attempt->error, DTF_CANCELLED, "the session has ended");
    else if (question->read)
        question->read(question->context, reply, &attempt->error);
    pthread_mutex_lock(&part->lock);
    member_hear(attempt->member, error, reply);
    attempt->done = true;
    pthread_cond_broadcast(&part->changed);
    pthread_mutex_unlock(&part->lock);
}

static dtf_code ask_once(dtf_member *member, const struct question *question, uint64_t deadline,
                         dtf_error *error)
{
    struct coordination *part = member->part;
    struct call_spec spec = {.action = "ask",
                             .task = member->coordinator,
                             .method = question->method,
                             .response_type = &dtf__coordination_reply__descriptor,
                             .deadline_ns = deadline ? deadline + question->grace_ms * NS_PER_MS : 0};
    if (deadline && question->timeout_field) {
        /* A frozen coordinator is then found by its silence, which leaves out this process's own pauses. */
        if (question->timeout_ms > part->peer_timeout_ms)
            spec.deadline_ns = 0;
        uint64_t now = clock_now();
        *question->timeout_field = deadline > now ? (deadline - now + NS_PER_MS - 1) / NS_PER_MS : 1;
    }
    struct attempt attempt = {.member = member, .question = question};
    dtf_operation operation;
    pthread_mutex_unlock(&part->lock);
    dtf_code code = call_start(part->calls, &spec, question->request, on_reply, &attempt, &operation, error);
    pthread_mutex_lock(&part->lock);
    if (code != DTF_OK)
        return code;
    while (!attempt.done && member->state != DTF_MEMBER_CLOSED)
        members_await_change(part);
    if (!attempt.done)
        call_cancel(part->calls, operation);
    while (!attempt.done)
        members_await_change(part);
    return attempt.error.code == DTF_OK ? DTF_OK : error_copy(error, &attempt.error);
}

dtf_code member_ask(dtf_member *member, const struct question *question, dtf_error *error)
{
    uint64_t deadline = deadline_after(question->timeout_ms);
    for (uint64_t pause_ms = FIRST_PAUSE_MS; member->state != DTF_MEMBER_CLOSED;
         pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        dtf_code code = ask_once(member, question, deadline, error);
        if (code == DTF_OK)
            return DTF_OK;
        /* The coordinator may answer this before the Leave that ended it. */
        while (member->leaving && member->state != DTF_MEMBER_CLOSED)
            members_await_change(member->part);
        if (member->state == DTF_MEMBER_CLOSED)
            break;
        if (code != DTF_UNAVAILABLE || question->once)
            return code;
        uint64_t next = deadline_after(pause_ms);
        uint64_t until = deadline ? MIN(next, deadline) : next;
        while (member->state != DTF_MEMBER_CLOSED &&
               cond_wait_until(&member->part->changed, &member->part->lock, until))
            continue;
        if (deadline && next < deadline && member->state != DTF_MEMBER_CLOSED)
            deadline += MAX(clock_now(), next) - next; /* The time for which this process was stalled. */
        if (deadline && next >= deadline && member->state != DTF_MEMBER_CLOSED)
            return error_set(error, DTF_DEADLINE_EXCEEDED, "timed out waiting for the coordinator: %s",
                             error->message);
    }
    while (member->winding_up)
        members_await_change(member->part);
    return error_copy(error, &member->ending.error);
}
