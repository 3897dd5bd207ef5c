/* The coordinator's barriers. One exists only while a member waits at it. */
#include "base/error.h"
#include "control/coordination/session.h"

#include <stdlib.h>

struct barrier {
    struct table_entry link;
    struct session *session;
    LIST_HEAD(, member_call) waiting;
    uint32_t count;
};

static struct barrier *find(const struct session *session, dtf_bytes name, uint64_t hash)
{
    TABLE_FOR_EACH_MATCH(struct barrier, barrier, &session->barriers, hash, link)
        if (bytes_equal(LIST_FIRST(&barrier->waiting)->name, name))
            return barrier;
    return NULL;
}

static void release(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    struct barrier *barrier = call->barrier;
    LIST_REMOVE(call, barrier_link);
    if (--barrier->count > 0)
        return;
    table_remove(&call->session->barriers, &barrier->link);
    free(barrier);
}

static bool is_missing(const void *context, uint32_t rank)
{
    const struct barrier *barrier = context;
    const struct seat *seat = &barrier->session->seats[rank];
    for (size_t slot = 0; slot < DTF_MAX_BARRIERS; slot++)
        if (seat->slots[slot].waiting && call_of(seat->slots[slot].waiting)->barrier == barrier)
            return false;
    return true;
}

/* Frees the barrier. */
static void end_all(struct barrier *barrier, const dtf_error *error)
{
    for (struct member_call *call = LIST_FIRST(&barrier->waiting), *next; call; call = next) {
        next = LIST_NEXT(call, barrier_link);
        if (error) {
            parked_refuse(&call->parked, error);
        } else {
            seat_of(call)->slots[call->slot].passed = call->serial;
            answer_plainly(&call->parked);
        }
    }
}

static void expire(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    char list[ROSTER_LIST_SIZE];
    roster_list(&call->session->roster, is_missing, call->barrier, list);
    dtf_error error;
    error_format(&error, DTF_DEADLINE_EXCEEDED, "timed out waiting for %s", list);
    end_all(call->barrier, &error);
}

dtf_code serve_barrier(struct member_call *call, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    struct session *session = call->session;
    struct seat *seat = seat_of(call);
    dtf_code code = store_check("name", call->name.size, 0, error);
    if (code != DTF_OK)
        return code;
    if (request->slot >= DTF_MAX_BARRIERS || request->serial == 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "the slot must be below %d, and the serial above 0",
                         DTF_MAX_BARRIERS);
    call->slot = request->slot;
    call->serial = request->serial;
    if (seat->slots[call->slot].passed == call->serial) {
        answer_plainly(&call->parked);
        return DTF_OK;
    }
    parked_replace(seat->slots[call->slot].waiting);

    uint64_t hash = hash_bytes(session->store.seed, call->name);
    struct barrier *barrier = find(session, call->name, hash);
    if (barrier && !is_missing(barrier, call->rank))
        return error_set(error, DTF_FAILED_PRECONDITION, "%s already waits at it", task_of(call));
    struct barrier *fresh = barrier ? NULL : calloc(1, sizeof *fresh);
    if (!barrier && !fresh)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    struct parking how = {&seat->slots[call->slot].waiting, &session->waiting, request->timeout_ms, expire,
                          .release = release};
    if ((code = parked_wait(&call->parked, &how, error)) != DTF_OK) {
        free(fresh);
        return code;
    }
    if (!barrier) {
        barrier = fresh;
        barrier->link.hash = hash;
        barrier->session = session;
        table_append(&session->barriers, &barrier->link);
    }
    call->barrier = barrier;
    LIST_INSERT_HEAD(&barrier->waiting, call, barrier_link);
    if (++barrier->count == session->roster.count)
        end_all(barrier, NULL);
    return DTF_OK;
}
