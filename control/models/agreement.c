/* Finds the newest version that several publishers all have, while they go on publishing.
 *
 * A hold delays its publisher's retire, and so perhaps the version that another is waiting to publish. So a
 * hold outlasts a tick only while the others are known to be on their way to that same version. */
#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/macros.h"
#include "control/models/state.h"
#include "host/model/wire.h"

#include <inttypes.h>
#include <stdlib.h>

#define FIRST_TICK_MS 400
#define LONGEST_TICK_MS 12800
#define MAX_SURVEYS 20
#define MAX_LEAD (UINT64_C(1) << 40)

struct member {
    struct origin *origin; /* Its fetcher is NULL, or has a hold. */
    struct fetcher *asking;
    bool has_answered;  /* Since it was asked. Then `asking` is NULL, or has a hold. */
    bool has_qualified; /* It has had a version that will do, and waits for the others to. */
    uint64_t run;
    uint8_t ages[MODEL_AGES_SIZE];
};

struct agreement {
    dtf_model_reader *reader;
    const dtf_model_open_args *args;
    struct member *members, *end;
    uint64_t deadline, tick_ms;
    uint64_t run;   /* That `floor` belongs to. */
    uint64_t floor; /* No lower number will do. */
    /* How far ahead to wait, for publishers that move on faster than they can be asked. */
    uint64_t lead;
    dtf_error obstacle; /* For a timeout's message. */
};

#define FOR_EACH_MEMBER(each, agreement)                                                                     \
    for (struct member * (each) = (agreement)->members; (each) < (agreement)->end; (each)++)

uint64_t origins_run(const dtf_model_reader *reader)
{
    uint64_t run = fetcher_ticket(reader->origins->fetcher)->run;
    for (size_t i = 1; i < reader->origin_count; i++)
        run = hash_word(run, fetcher_ticket(reader->origins[i].fetcher)->run) | 1;
    return run;
}

static uint64_t number_of(const struct member *member)
{
    return fetcher_ticket(member->origin->fetcher)->number;
}

static void release(struct member *member)
{
    fetcher_close(member->origin->fetcher);
    member->origin->fetcher = NULL;
}

static void stop_asking(struct member *member)
{
    fetcher_close(member->asking);
    member->asking = NULL;
    member->has_answered = false;
}

static void adopt_answer(struct member *member)
{
    if (!member->asking || !member->has_answered)
        return;
    release(member);
    member->origin->fetcher = member->asking;
    member->asking = NULL;
    member->has_answered = false;
}

static dtf_code ask(const struct agreement *agreement, struct member *member, uint64_t number, bool exact,
                    bool wait, dtf_error *error)
{
    dtf_model_open_args args = *agreement->args;
    args.from = member->origin->from;
    args.min_version = MIN(number, DTF_MAX_VERSION);
    args.exact = exact;
    args.run = member->run;
    args.published_only |= !wait;
    uint64_t now = clock_now();
    if (agreement->deadline != 0)
        args.timeout_ms = (agreement->deadline - MIN(now, agreement->deadline)) / NS_PER_MS + 1;
    return fetcher_ask(agreement->reader->node, &args, false, agreement->reader->origin_count,
                       &member->asking, error);
}

static dtf_code time_out(const struct agreement *agreement, const struct member *silent, dtf_error *error)
{
    if (agreement->obstacle.code != DTF_OK)
        return error_set(error, DTF_DEADLINE_EXCEEDED, "timed out, since %s", agreement->obstacle.message);
    if (!silent)
        return error_set(error, DTF_DEADLINE_EXCEEDED,
                         "timed out, since no version that will do was at all of them at once");
    return origin_blame(agreement->reader, silent->origin, error);
}

/* Takes the answers until all have come, or for a tick. A version that one lacks is DTF_NOT_FOUND. */
static dtf_code collect(struct agreement *agreement, bool *all, dtf_error *error)
{
    for (uint64_t until = deadline_after(agreement->tick_ms);;) {
        struct member *pending = NULL;
        FOR_EACH_MEMBER(member, agreement) {
            if (!member->asking || member->has_answered)
                continue;
            if (!fetcher_is_answered(member->asking, false)) {
                pending = member;
                continue;
            }
            dtf_code code = fetcher_await_hold(member->asking, error);
            if (code != DTF_OK)
                return code == DTF_DEADLINE_EXCEEDED ? time_out(agreement, member, error)
                                                     : origin_blame(agreement->reader, member->origin, error);
            member->has_answered = true;
        }
        *all = !pending;
        if (!pending || clock_now() >= until)
            return DTF_OK;
        if (fetcher_check_wanted(agreement->args, error) != DTF_OK)
            return DTF_CANCELLED;
        fetcher_is_answered(pending->asking, true);
    }
}

enum age {
    AGE_OF_RUN,
    AGE_OF_BOND,
    AGE_PREVIOUS,
    AGE_IS_IN_FILES
};

static uint64_t age_of(const struct member *member, enum age age)
{
    return load_u64(&(const uint8_t *){member->ages + age * sizeof(uint64_t)});
}

/* Asks those with a hold for their ages, which also keeps the holds. */
static dtf_code survey(struct agreement *agreement, bool bind, dtf_error *error)
{
    FOR_EACH_MEMBER(member, agreement) {
        struct fetch fetch = {
            .name = MODEL_AGES, .argument = bind, .size = sizeof member->ages, .into = member->ages};
        if (member->origin->fetcher && fetcher_add(member->origin->fetcher, &fetch, error) != DTF_OK)
            return origin_blame(agreement->reader, member->origin, error);
    }
    FOR_EACH_MEMBER(member, agreement) {
        if (member->origin->fetcher && fetcher_finish(member->origin->fetcher, error) != DTF_OK)
            return origin_blame(agreement->reader, member->origin, error);
        /* Their numbers come from the files' times, so equal ones prove nothing. */
        if (age_of(member, AGE_IS_IN_FILES))
            return error_set(
                error, DTF_FAILED_PRECONDITION,
                "%s serves files, which can't be combined with another publisher's; read it alone",
                member->origin->from);
    }
    return DTF_OK;
}

/* After a tick in which not all have answered. Those that have let go, and wait until the others have too. */
static void regroup(struct agreement *agreement)
{
    bool all_have_qualified = true;
    FOR_EACH_MEMBER(member, agreement) {
        member->has_qualified |= member->has_answered;
        all_have_qualified &= member->has_qualified;
        if (member->has_answered || agreement->lead > 0)
            stop_asking(member);
    }
    FOR_EACH_MEMBER(member, agreement)
        member->has_qualified &= !all_have_qualified && agreement->lead == 0;
    /* Or publishers that take longer than a tick to answer would never meet. */
    if (all_have_qualified)
        agreement->tick_ms = MIN(2 * agreement->tick_ms, LONGEST_TICK_MS);
    agreement->lead = 0;
}

/* Gives each a hold on its newest version, once all have one that will do. */
static dtf_code hold_newest(struct agreement *agreement, dtf_error *error)
{
    FOR_EACH_MEMBER(member, agreement)
        release(member);
    for (;; regroup(agreement)) {
        bool asks_all = true, all_have_answered = false;
        FOR_EACH_MEMBER(member, agreement) {
            asks_all &= !member->has_qualified;
            if (!member->asking && !member->has_qualified &&
                ask(agreement, member, agreement->floor + agreement->lead, agreement->args->exact, true,
                    error) != DTF_OK)
                return error->code;
        }
        dtf_code code = collect(agreement, &all_have_answered, error);
        if (code != DTF_OK)
            return code;
        if (asks_all && all_have_answered)
            break;
    }
    FOR_EACH_MEMBER(member, agreement) {
        adopt_answer(member);
        member->run = fetcher_ticket(member->origin->fetcher)->run;
    }
    return DTF_OK;
}

/* Moves every hold to that version. `moved` is false if one lacks it; then the holds are as they were, or
 * with `wait` of no use. */
static dtf_code move_to(struct agreement *agreement, uint64_t number, bool wait, bool *moved,
                        dtf_error *error)
{
    dtf_code code = DTF_OK;
    FOR_EACH_MEMBER(member, agreement) {
        if (code != DTF_OK || number_of(member) == number)
            continue;
        if (wait)
            release(member);
        code = ask(agreement, member, number, true, wait, error);
    }
    for (*moved = false; code == DTF_OK && !*moved;) {
        code = collect(agreement, moved, error);
        FOR_EACH_MEMBER(member, agreement)
            if (wait || *moved)
                adopt_answer(member);
        if (code == DTF_OK && !*moved)
            code = survey(agreement, false, error);
    }
    *moved = code == DTF_OK;
    FOR_EACH_MEMBER(member, agreement)
        stop_asking(member);
    return code == DTF_NOT_FOUND ? DTF_OK : code;
}

static dtf_code align(struct agreement *agreement, const struct member *last, const struct member *first,
                      bool *aligned, dtf_error *error)
{
    uint64_t low = number_of(last), high = number_of(first);
    dtf_code code = move_to(agreement, low, false, aligned, error);
    if (code != DTF_OK || *aligned || (code = survey(agreement, false, error)) != DTF_OK)
        return code;
    uint64_t previous = age_of(last, AGE_PREVIOUS);
    if (previous > agreement->floor && previous <= low &&
        ((code = move_to(agreement, previous - 1, false, aligned, error)) != DTF_OK || *aligned))
        return code;
    error_format(&agreement->obstacle, DTF_NOT_FOUND,
                 "the publishers have no version in common: %s is at version %" PRIu64 ", and %s at %" PRIu64,
                 last->origin->from, low, first->origin->from, high);
    if (agreement->args->published_only)
        return error_copy(error, &agreement->obstacle);
    /* The first that those behind can reach, and those ahead still keep. */
    uint64_t target = 0;
    FOR_EACH_MEMBER(member, agreement) {
        previous = age_of(member, AGE_PREVIOUS);
        target = MAX(target,
                     previous > low + 1 && previous <= number_of(member) ? previous - 1 : number_of(member));
    }
    code = move_to(agreement, target, true, aligned, error);
    if (!*aligned) {
        agreement->floor = target + 1;
        agreement->lead = MIN(2 * agreement->lead + 1, MAX_LEAD);
    }
    return code;
}

/* Finds the version that was bound longest before another publisher's start, by the last survey. */
static int64_t find_stalest(const struct agreement *agreement, const struct member **stale,
                            const struct member **restarted)
{
    int64_t most = INT64_MIN;
    FOR_EACH_MEMBER(member, agreement) {
        uint64_t bond = age_of(member, AGE_OF_BOND);
        FOR_EACH_MEMBER(other, agreement) {
            int64_t by = (int64_t)(bond - age_of(other, AGE_OF_RUN));
            if (bond != 0 && other->run != member->run && by > most) {
                most = by;
                *stale = member;
                *restarted = other;
            }
        }
    }
    return most;
}

/* Ages need no common clock, but are uncertain by the time that the survey takes. Doubt counts as stale. */
static dtf_code check_restarts(struct agreement *agreement, bool *is_sound, dtf_error *error)
{
    const struct member *stale = agreement->members, *restarted = stale;
    for (int surveys = 0; surveys < MAX_SURVEYS; surveys++) {
        uint64_t started = clock_now();
        if (survey(agreement, false, error) != DTF_OK)
            return error->code;
        int64_t doubt = (int64_t)(clock_now() - started), by = find_stalest(agreement, &stale, &restarted);
        if ((*is_sound = by < -doubt))
            return survey(agreement, true, error);
        if (by > doubt)
            break;
    }
    error_format(&agreement->obstacle, DTF_NOT_FOUND,
                 "version %" PRIu64 " of %s is from before %s started or restarted; publish a newer one on "
                 "every rank",
                 number_of(stale), stale->origin->from, restarted->origin->from);
    agreement->floor = number_of(stale) + 1;
    if (agreement->args->exact || agreement->args->published_only)
        return error_copy(error, &agreement->obstacle);
    return DTF_OK;
}

static dtf_code attempt(struct agreement *agreement, bool *agreed, dtf_error *error)
{
    const dtf_model_open_args *args = agreement->args;
    dtf_code code = hold_newest(agreement, error);
    if (code != DTF_OK)
        return code;
    agreement->obstacle.code = DTF_OK;
    uint64_t run = origins_run(agreement->reader);
    if (run != agreement->run)
        agreement->floor = args->run != 0 && args->run != run && !args->exact ? 0 : args->min_version;
    agreement->run = run;
    const struct member *last = agreement->members, *first = last;
    FOR_EACH_MEMBER(member, agreement) {
        last = number_of(member) < number_of(last) ? member : last;
        first = number_of(member) > number_of(first) ? member : first;
    }
    if (number_of(last) < agreement->floor)
        return DTF_OK;
    bool aligned = number_of(last) == number_of(first);
    if (!aligned && (code = align(agreement, last, first, &aligned, error)) != DTF_OK)
        return code;
    return aligned && origins_run(agreement->reader) == run ? check_restarts(agreement, agreed, error)
                                                            : DTF_OK;
}

dtf_code origins_agree(dtf_model_reader *reader, const dtf_model_open_args *args, dtf_error *error)
{
    struct member *members = calloc(reader->origin_count, sizeof *members);
    if (!members)
        return error_no_memory(error);
    /* Whether the caller's number counts depends on the runs, which the first answers tell. */
    struct agreement agreement = {.reader = reader,
                                  .args = args,
                                  .members = members,
                                  .end = members + reader->origin_count,
                                  .deadline = deadline_after(args->timeout_ms),
                                  .tick_ms = FIRST_TICK_MS,
                                  .floor = args->run != 0 && !args->exact ? 0 : args->min_version};
    FOR_EACH_MEMBER(member, &agreement)
        member->origin = &reader->origins[member - members];
    dtf_code code;
    for (bool agreed = false; (code = attempt(&agreement, &agreed, error)) == DTF_OK && !agreed;) {
        if (agreement.deadline != 0 && clock_now() >= agreement.deadline) {
            code = time_out(&agreement, NULL, error);
            break;
        }
    }
    FOR_EACH_MEMBER(member, &agreement)
        stop_asking(member);
    free(members);
    return code;
}
