/* One handshake: the offering end plans which pairings to try and makes their queue pairs, and the answering
 * end makes and connects its own. Each answer also lists that end's ports, from which the next round is
 * planned. */
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "plugin/rdma/explain.h"
#include "plugin/rdma/session.h"

#include <stdlib.h>

/* A session's first connection is given up after this many rounds that fail, or this many in all. */
#define MAX_FAILED_ROUNDS 4
#define MAX_OPENING_ROUNDS 7
/* How long an answer waits for its other bundles once one is connected. A slower one may still catch a HELLO
 * that is sent again. */
#define ANSWER_GRACE_NS (250 * NS_PER_MS)

/* A card that can't make queue pairs is passed over for this long. If more than so many can't, the cause is
 * the host's, as with the limit on locked memory. */
#define REFUSAL_NS (10 * NS_PER_S)
#define MAX_REFUSING_RAILS 2

/* The `notes` of a link_history. */
struct notes {
    bool has_connected;
    unsigned rounds;
    unsigned failed_rounds; /* Since one last worked. */
    struct attempts attempts;
    unsigned most_rails;
    unsigned port_count;
    struct port_facts ports[]; /* The peer's, as of its latest answer. */
};

struct round {
    struct link_session *session;
    struct writer *writer; /* Until the offer or answer is written. */
    struct loop_timer answer_timer;
    struct loop_job job;
    bool is_running;

    /* The rest is the job's while that runs. */
    unsigned taken; /* The session's bundles. */
    struct endpoint ends[SIDES];
    struct bundle *made[WIRE_MAX_BUNDLES];
    dtf_error failure;
    /* The offering end's. */
    struct plan_request request;
    struct attempts attempts;
    bool is_last;
    bool asks;      /* It is worth sending even with no bundle. */
    bool is_search; /* As in its plan. */
    bool was_tried; /* The answer took up one of its bundles. */
};

void round_end(struct link_session *session)
{
    struct round *round = session->round;
    if (!round || round->is_running)
        return;
    loop_clear_timer(session->link->loop, &round->answer_timer);
    free(round);
    session->round = NULL;
}

static bool find_match(const struct round *round, const struct pairing *pairing, struct match *match)
{
    const struct port_list sides[SIDES] = {endpoint_ports(&round->ends[0]), endpoint_ports(&round->ends[1])};
    return pairing_find(sides, pairing, match);
}

static struct plan make_plan(const struct round *round)
{
    const struct port_list sides[SIDES] = {endpoint_ports(&round->ends[0]), endpoint_ports(&round->ends[1])};
    return pairing_plan(sides, &round->attempts, &round->request);
}

/* One that has no room is left out, and the round fails only if all are. */
static void make_bundle(struct round *round, enum side side, unsigned number, const struct pairing *pairing)
{
    struct endpoint_bundle *ours = &round->ends[side].bundles[number];
    const struct port_facts *port = &round->ends[side].ports[pairing->rails[side]];
    ours->pairing = *pairing;
    for (unsigned i = 0; i < port->partition_count; i++)
        if ((port->partitions[i].key & PKEY_BASE) == pairing->partition)
            ours->address = port->partitions[i].address;
    struct rail *rail = &round->session->link->rails.list[pairing->rails[side]];
    if (bundle_create(rail, number, round->ends[side].pair_count, ours, &round->made[number],
                      &round->failure) == DTF_OK)
        round->made[number]->is_probe = round->taken != 0;
    else
        rail->refused_at = clock_now();
}

static void forgive_if_any_is_made(struct round *round)
{
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++)
        if (round->made[number])
            round->failure.code = DTF_OK;
}

/* -1 if none is usable. */
static int best_rail(const struct endpoint *endpoint)
{
    unsigned best = facts_select(endpoint->ports, endpoint->port_count, 1);
    return best ? __builtin_ctz(best) : -1;
}

/* For a round that has made no bundle. Lists the cards that refuse as down, and forgives the failure, if that
 * leaves another way to try. */
static bool pass_over_refusals(struct round *round, enum side side)
{
    struct endpoint *ours = &round->ends[side];
    unsigned refusing = 0, hidden = 0;
    for (unsigned i = 0; i < ours->port_count; i++) {
        uint64_t refused_at = round->session->link->rails.list[i].refused_at;
        if (refused_at == 0 || clock_now() - refused_at > REFUSAL_NS)
            continue;
        refusing++;
        hidden += ours->ports[i].is_active;
        ours->ports[i].is_active = false;
    }
    if (round->taken || hidden == 0 || refusing > MAX_REFUSING_RAILS || best_rail(ours) < 0)
        return false;
    if (round->ends[!side].port_count > 0) {
        round->request.most = MAX(round->request.most, 1);
        struct plan plan = make_plan(round);
        struct match match;
        if (plan.count == 0 || !find_match(round, plan.pairings, &match) || !pairing_is_likely(match.score))
            return false;
    }
    round->failure.code = DTF_OK;
    return true;
}

static void explain_empty_plan(struct round *round)
{
    struct port_list ours = endpoint_ports(&round->ends[OFFERING]);
    if (round->request.goal == PLAN_OPEN && round->attempts.count > 0)
        explain_attempts(ours, &round->attempts, &round->failure);
    else if (round->request.goal == PLAN_OPEN && !round->is_last)
        explain_mismatch(ours, endpoint_ports(&round->ends[ANSWERING]), &round->failure);
    else if (round->request.goal == PLAN_OPEN)
        error_format(&round->failure, DTF_UNAVAILABLE, "it takes none of the ports that are offered to it");
    else if (round->request.goal == PLAN_WIDEN && !round->asks)
        error_format(&round->failure, DTF_NOT_FOUND, "there is no other rail to try");
}

static void make_offer(struct round *round)
{
    struct endpoint *offer = &round->ends[OFFERING];
    int best = best_rail(offer);
    if (best < 0) {
        explain_unusable(endpoint_ports(offer), &round->failure);
        return;
    }
    offer->is_blind = round->ends[ANSWERING].port_count == 0;
    struct plan plan = {.count = offer->is_blind,
                        .pairings = {{.rails = {(uint8_t)best},
                                      .partition = offer->ports[best].partitions[0].key & PKEY_BASE}}};
    if (!offer->is_blind && !round->is_last)
        plan = make_plan(round);
    if (plan.count == 0)
        explain_empty_plan(round);
    round->is_search = plan.is_search;
    for (unsigned number = 0, i = 0; i < plan.count; number++)
        if (!(round->taken >> number & 1))
            make_bundle(round, OFFERING, number, &plan.pairings[i++]);
    forgive_if_any_is_made(round);
}

static void prepare_offer(struct loop_job *job)
{
    struct round *round = CONTAINER_OF(job, struct round, job);
    rails_describe(round->session->link, &round->ends[OFFERING]);
    do
        make_offer(round);
    while (round->failure.code != DTF_OK && !round->is_last && pass_over_refusals(round, OFFERING));
}

/* Both ends work out the best pairing. False if the blind offer's guess doesn't fit it. */
static bool check_guess(struct round *round, struct plan *plan)
{
    const struct endpoint_bundle *guess = &round->ends[OFFERING].bundles[0];
    round->request = (struct plan_request){.goal = PLAN_OPEN, .most = 1};
    *plan = make_plan(round);
    return plan->count > 0 && guess->status == BUNDLE_READY &&
           guess->pairing.rails[OFFERING] == plan->pairings[0].rails[OFFERING] &&
           guess->pairing.partition == plan->pairings[0].partition;
}

static void answer_blind_offer(struct round *round)
{
    const struct endpoint *answer = &round->ends[ANSWERING];
    struct plan plan;
    if (check_guess(round, &plan))
        make_bundle(round, ANSWERING, 0, &plan.pairings[0]);
    else if (best_rail(answer) < 0)
        explain_unusable(endpoint_ports(answer), &round->failure);
    else if (plan.count == 0)
        explain_mismatch(endpoint_ports(answer), endpoint_ports(&round->ends[OFFERING]), &round->failure);
}

static void prepare_answer(struct loop_job *job)
{
    struct round *round = CONTAINER_OF(job, struct round, job);
    const struct endpoint *offer = &round->ends[OFFERING];
    rails_describe(round->session->link, &round->ends[ANSWERING]);
    if (offer->is_blind && !round->taken)
        answer_blind_offer(round);
    for (unsigned number = 0; !offer->is_blind && number < WIRE_MAX_BUNDLES; number++) {
        const struct endpoint_bundle *theirs = &offer->bundles[number];
        struct match match;
        if (theirs->status == BUNDLE_READY && !(round->taken >> number & 1) &&
            find_match(round, &theirs->pairing, &match))
            make_bundle(round, ANSWERING, number, &theirs->pairing);
    }
    forgive_if_any_is_made(round);
    if (round->failure.code != DTF_OK)
        pass_over_refusals(round, ANSWERING);
}

static void write_ours(struct round *round)
{
    struct link_events *events = round->session->owner.events;
    const dtf_error failure = round->failure;
    if (failure.code == DTF_OK)
        endpoint_write(round->writer, &round->ends[session_side(round->session)]);
    round->writer = NULL;
    events->on_prepared(events, failure.code == DTF_OK ? NULL : &failure);
}

static void give_answer(struct loop_timer *timer)
{
    struct round *round = CONTAINER_OF(timer, struct round, answer_timer);
    loop_clear_timer(round->session->link->loop, timer);
    write_ours(round);
}

static void answer_if_ready(struct round *round, bool one_is_connected)
{
    struct loop *loop = round->session->link->loop;
    bool must_wait = false;
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++)
        must_wait |= round->made[number] && round->made[number]->state == BUNDLE_CONNECTING;
    if (!must_wait)
        give_answer(&round->answer_timer);
    else if (one_is_connected)
        loop_set_timer(loop, &round->answer_timer, loop_now(loop) + ANSWER_GRACE_NS);
}

static void drop_made(struct round *round, unsigned number)
{
    round->made[number] = NULL;
    session_drop(round->session, number);
}

void round_on_settled(struct bundle_owner *owner, struct bundle *bundle)
{
    struct link_session *session = CONTAINER_OF(owner, struct link_session, owner);
    struct round *round = session->round;
    bool is_connected = bundle->state == BUNDLE_CONNECTED;
    if (round && round->writer) {
        unsigned number = bundle->lanes[0].index / session->pair_count;
        if (!is_connected) {
            round->ends[ANSWERING].bundles[number].status = BUNDLE_NO_ROUTE;
            drop_made(round, number);
        }
        answer_if_ready(round, is_connected);
        return;
    }
    if (!is_connected)
        bundle_break(bundle, bundle->failure);
    for (unsigned i = 0; i < bundle->lane_count && is_connected; i++) {
        if (session_side(session) == OFFERING)
            owner->events->on_connected(owner->events, bundle->lanes[i].index);
        else
            owner->events->on_sent(owner->events, bundle->lanes[i].index, 0);
    }
}

static void on_prepared(struct loop_job *job)
{
    struct round *round = CONTAINER_OF(job, struct round, job);
    struct link_session *session = round->session;
    round->is_running = false;
    /* The other sessions may want what this handshake has found. */
    if (session->link->rails.changes != session->link->rails.announced_changes)
        rails_note_change(session->link);
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++)
        if (round->made[number])
            session_add(session, number, round->made[number]);
    if (session->is_closing) {
        session_review(session);
        return;
    }
    if (session_side(session) == OFFERING) {
        write_ours(round);
        return;
    }
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++) {
        const struct endpoint_bundle *ours = &round->ends[ANSWERING].bundles[number];
        struct match match;
        if (round->made[number] && find_match(round, &ours->pairing, &match))
            bundle_connect(round->made[number], &match, ANSWERING, ours,
                           &round->ends[OFFERING].bundles[number]);
    }
    answer_if_ready(round, false);
}

/* Frees the round if it fails. */
static dtf_code start_round(struct round *round, struct link_session *session, struct writer *writer,
                            struct link_session **started, dtf_error *error)
{
    if (!session) {
        free(round);
        return error_no_memory(error);
    }
    round->session = *started = session;
    round->writer = writer;
    round->taken = session->kept;
    round->answer_timer.fire = give_answer;
    round->ends[session_side(session)].pair_count = (uint8_t)session->pair_count;
    round->job = (struct loop_job){.run = session_side(session) == OFFERING ? prepare_offer : prepare_answer,
                                   .done = on_prepared};
    round->is_running = true;
    session->round = round;
    loop_offload(session->link->loop, LOOP_SETUP, &round->job);
    return DTF_OK;
}

static void recall(struct round *round, const struct notes *notes, unsigned most)
{
    round->attempts = notes->attempts;
    round->ends[ANSWERING].port_count = (uint8_t)notes->port_count;
    memcpy(round->ends[ANSWERING].ports, notes->ports, notes->port_count * sizeof *notes->ports);
    round->request = (struct plan_request){.goal = notes->has_connected ? PLAN_RECONNECT : PLAN_OPEN,
                                           .most = MAX(MIN(most, notes->most_rails), 1),
                                           .has_failed = notes->failed_rounds > 0};
    round->is_last = !notes->has_connected &&
                     (notes->failed_rounds >= MAX_FAILED_ROUNDS || notes->rounds >= MAX_OPENING_ROUNDS);
}

dtf_code link_offer(struct link *link, struct link_events *events, struct link_history *history,
                    struct writer *offer, struct link_session **session, dtf_error *error)
{
    struct round *round = calloc(1, sizeof *round);
    if (!round)
        return error_no_memory(error);
    if (history->notes)
        recall(round, history->notes, history->is_wide ? link->wanted.most : 1);
    struct plan_request *request = &round->request;
    for (unsigned number = 0; *session && number < WIRE_MAX_BUNDLES; number++) {
        const struct bundle *bundle = (*session)->bundles[number];
        if (!bundle)
            continue;
        request->goal = PLAN_WIDEN;
        request->grade_in_use = pairing_grade(bundle->score);
        request->in_use[request->in_use_count++] = bundle->pairing;
    }
    round->asks = history->has_news;
    history->has_news = false;
    return start_round(round, *session ? *session : session_create(link, events, history, link->pair_count),
                       offer, session, error);
}

dtf_code link_accept(struct link *link, struct link_events *events, const uint8_t token[WIRE_TOKEN_SIZE],
                     struct reader *offer, struct writer *answer, struct link_session **session,
                     dtf_error *error)
{
    (void)token;
    struct round *round = calloc(1, sizeof *round);
    dtf_code code = round ? endpoint_read(offer, &round->ends[OFFERING], error) : error_no_memory(error);
    if (code == DTF_OK && *session && (*session)->pair_count != round->ends[OFFERING].pair_count)
        code = error_set(error, DTF_INVALID_ARGUMENT, "the offer changes the number of queue pairs");
    if (code != DTF_OK) {
        free(round);
        return code;
    }
    round->ends[ANSWERING].most_rails = (uint8_t)link->wanted.most;
    unsigned pair_count = round->ends[OFFERING].pair_count;
    return start_round(round, *session ? *session : session_create(link, events, NULL, pair_count), answer,
                       session, error);
}

/* NULL if memory ran out. */
static struct notes *note_answer(struct link_history *history, const struct endpoint *answer)
{
    size_t size = answer->port_count * sizeof *answer->ports;
    struct notes *notes = realloc(history->notes, sizeof *notes + size);
    if (!notes)
        return NULL;
    if (!history->notes)
        *notes = (struct notes){0};
    history->notes = notes;
    notes->rounds++;
    notes->most_rails = answer->most_rails;
    notes->port_count = answer->port_count;
    memcpy(notes->ports, answer->ports, size);
    return notes;
}

/* The pairing that the answer's bundle stands for, which this end can't trust it to name. */
static bool find_answered(struct round *round, unsigned number, struct pairing *pairing, struct match *match)
{
    const struct endpoint *offer = &round->ends[OFFERING];
    const struct endpoint_bundle *theirs = &round->ends[ANSWERING].bundles[number];
    *pairing = offer->bundles[number].pairing;
    struct plan plan;
    if (offer->is_blind && !check_guess(round, &plan))
        return false;
    if (offer->is_blind)
        *pairing = plan.pairings[0];
    return theirs->status != BUNDLE_ABSENT && find_match(round, pairing, match) &&
           (theirs->status != BUNDLE_READY || pairing_equals(pairing, &theirs->pairing));
}

dtf_code link_finish(struct link_session *session, const uint8_t token[WIRE_TOKEN_SIZE],
                     struct reader *answer, dtf_error *error)
{
    (void)token;
    struct round *round = session->round;
    const struct endpoint *theirs = &round->ends[ANSWERING];
    dtf_code code = endpoint_read(answer, &round->ends[ANSWERING], error);
    if (code == DTF_OK && theirs->pair_count != session->pair_count)
        code = error_set(error, DTF_INVALID_ARGUMENT, "the answer's queue pairs don't match the offer's");
    if (code != DTF_OK)
        return code;
    struct notes *notes = note_answer(session->history, theirs);
    if (!notes)
        return error_no_memory(error);
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++) {
        struct pairing pairing;
        struct match match;
        if (!round->made[number])
            continue;
        bool is_answered = find_answered(round, number, &pairing, &match);
        round->was_tried |= is_answered;
        if (is_answered && theirs->bundles[number].status == BUNDLE_READY) {
            bundle_connect(round->made[number], &match, OFFERING, &round->ends[OFFERING].bundles[number],
                           &theirs->bundles[number]);
            continue;
        }
        if (is_answered)
            attempts_add(&notes->attempts, &pairing, CAUSE_NO_ROUTE " back");
        drop_made(round, number);
    }
    return DTF_OK;
}

static const char *cause_of_failure(const struct bundle *bundle)
{
    if (bundle->state == BUNDLE_CONNECTED)
        return CAUSE_LOST;
    return bundle->state == BUNDLE_CONNECTING ? CAUSE_NO_ROUTE " in time" : bundle->failure;
}

struct link_choice link_choose(struct link_session *session, lane_set working)
{
    const struct round *round = session->round;
    struct notes *notes = session->history->notes;
    const struct bundle *best = NULL;
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++) {
        const struct bundle *bundle = round->made[number];
        if (!bundle)
            continue;
        bool works = working & session_lanes_of(session, number);
        attempts_add(&notes->attempts, &bundle->pairing, works ? NULL : cause_of_failure(bundle));
        if (works && (!best || bundle->score > best->score))
            best = bundle;
    }
    /* Only a plan can tell whether there is more to try. */
    struct link_choice choice = {.grade = best ? pairing_grade(best->score) : 0, .may_improve = true};
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES && best; number++) {
        const struct bundle *bundle = round->made[number];
        if (bundle == best || (bundle && !round->is_search && pairing_grade(bundle->score) == choice.grade))
            choice.lanes |= working & session_lanes_of(session, number);
    }
    notes->has_connected |= best != NULL;
    if (!session->kept)
        notes->failed_rounds = best ? 0 : notes->failed_rounds + round->was_tried;
    return choice;
}
