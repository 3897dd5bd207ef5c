/* The coordinator's barriers. One exists only while a member waits at it. */
#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/session.h"

#include <inttypes.h>
#include <stdlib.h>

struct barrier {
    struct table_entry link;
    struct session *session;
    struct held_list waiting;
    uint32_t count;
};

static struct barrier *find(const struct session *session, dtf_bytes name, uint64_t hash)
{
    for (struct table_entry *link = table_first(&session->barriers, hash); link;
         link = table_next(&session->barriers, link)) {
        struct barrier *barrier = CONTAINER_OF(link, struct barrier, link);
        if (bytes_equal(LIST_FIRST(&barrier->waiting)->name, name))
            return barrier;
    }
    return NULL;
}

static void release(struct held *held)
{
    struct barrier *barrier = held->barrier;
    seat_of(held)->lanes[held->lane].waiting = NULL;
    LIST_REMOVE(held, barrier_link);
    if (--barrier->count > 0)
        return;
    table_remove(&held->session->barriers, &barrier->link);
    free(barrier);
}

static bool is_missing(const void *context, uint32_t rank)
{
    const struct barrier *barrier = context;
    const struct seat *seat = &barrier->session->seats[rank];
    for (size_t lane = 0; lane < DTF_MAX_BARRIERS; lane++)
        if (seat->lanes[lane].waiting && seat->lanes[lane].waiting->barrier == barrier)
            return false;
    return true;
}

/* Frees the barrier. */
static void end_all(struct barrier *barrier, const dtf_error *error)
{
    for (struct held *held = LIST_FIRST(&barrier->waiting), *next; held; held = next) {
        next = LIST_NEXT(held, barrier_link);
        if (error) {
            held_refuse(held, error);
        } else {
            seat_of(held)->lanes[held->lane].passed = held->serial;
            held_answer(held, NULL);
        }
    }
}

static void expire(struct held *held)
{
    char list[ROSTER_LIST_SIZE];
    roster_list(&held->session->roster, is_missing, held->barrier, list);
    dtf_error error;
    error_format(&error, DTF_DEADLINE_EXCEEDED, "timed out waiting for %s", list);
    end_all(held->barrier, &error);
}

dtf_code serve_barrier(struct held *held, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    static const struct held_kind kind = {.release = release, .expire = expire};
    struct session *session = held->session;
    struct seat *seat = seat_of(held);
    dtf_code code = store_check("name", held->name.size, 0, error);
    if (code != DTF_OK)
        return code;
    if (request->lane >= DTF_MAX_BARRIERS || request->serial == 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "the lane must be below %d, and the serial above 0",
                         DTF_MAX_BARRIERS);
    held->lane = request->lane;
    held->serial = request->serial;
    if (seat->lanes[held->lane].passed == held->serial) {
        held_answer(held, NULL);
        return DTF_OK;
    }
    held_replace(seat->lanes[held->lane].waiting);

    uint64_t hash = hash_bytes(session->store.seed, held->name);
    struct barrier *barrier = find(session, held->name, hash);
    if (barrier && !is_missing(barrier, held->rank))
        return error_set(error, DTF_FAILED_PRECONDITION, "%s already waits at it", task_of(held));
    struct barrier *fresh = barrier ? NULL : calloc(1, sizeof *fresh);
    if (!barrier && !fresh)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
    if ((code = held_wait(held, &session->held, &kind, request->timeout_ms, error)) != DTF_OK) {
        free(fresh);
        return code;
    }
    if (!barrier) {
        barrier = fresh;
        barrier->link.hash = hash;
        barrier->session = session;
        table_append(&session->barriers, &barrier->link);
    }
    held->barrier = barrier;
    seat->lanes[held->lane].waiting = held;
    LIST_INSERT_HEAD(&barrier->waiting, held, barrier_link);
    if (++barrier->count == session->roster.count)
        end_all(barrier, NULL);
    return DTF_OK;
}
