#include "tests/coordination/crew.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_ERRANDS 128
#define INTERVAL_MS 200

static struct errand errands[MAX_ERRANDS];
static size_t errand_count;

static void on_failure(void *context, const dtf_error *error, bool reported)
{
    struct hand *hand = context;
    hand->reported = reported;
    on_done(&hand->failure, error);
}

static void enlist(struct hand *hand, dtf_member_options options)
{
    dtf_member_destroy(hand->member);
    *hand = (struct hand){.node = hand->node};
    options.on_failure = on_failure;
    options.context = hand;
    assert_ok(dtf_member_create(hand->node, &options, &hand->member, &error));
}

void hand_enlist_plainly(struct hand *hand)
{
    enlist(hand, *OPTIONS());
}

void hand_enlist(struct hand *hand, const dtf_member_options *given)
{
    dtf_member_options options = given ? *given : *OPTIONS();
    if (options.heartbeat_interval_ms == 0)
        options.heartbeat_interval_ms = INTERVAL_MS;
    if (options.max_missed_heartbeats == 0)
        options.max_missed_heartbeats = 2 * PATIENCE_MS / options.heartbeat_interval_ms;
    enlist(hand, options);
}

void crew_start(struct hand *crew, unsigned size, unsigned first, unsigned last,
                const dtf_member_options *options)
{
    for (unsigned i = first; i <= last; i++) {
        crew[i].node = team_node(size, i, NULL);
        hand_enlist(&crew[i], options);
    }
}

static void all_do(struct hand *crew, unsigned first, unsigned last, enum errand_kind kind)
{
    struct errand *started[CREW_MAX_SIZE];
    for (unsigned i = first; i <= last; i++)
        started[i] = errand_start(&crew[i], kind, "");
    for (unsigned i = first; i <= last; i++)
        assert_ok(errand_finish(started[i], &error));
}

void crew_connect(struct hand *crew, unsigned first, unsigned last)
{
    all_do(crew, first, last, CONNECT);
}

void crew_shut_down(struct hand *crew, unsigned first, unsigned last)
{
    all_do(crew, first, last, SHUTDOWN);
}

int crew_setup(void **state)
{
    *state = calloc(CREW_MAX_SIZE, sizeof(struct hand));
    errand_count = 0;
    return *state ? 0 : -1;
}

int crew_teardown(void **state)
{
    struct hand *crew = *state;
    team_teardown(state);
    for (size_t i = CREW_MAX_SIZE; i-- > 0;)
        dtf_node_destroy(crew[i].node);
    for (size_t i = 0; i < errand_count; i++) {
        pthread_join(errands[i].thread, NULL);
        free(errands[i].result);
    }
    free(crew);
    return 0;
}

static dtf_code perform(struct errand *errand, dtf_error *error)
{
    switch (errand->kind) {
    case CONNECT:
        return dtf_member_connect(errand->member, error);
    case TOPOLOGY:
        return dtf_member_topology(errand->member, NULL, 0, 0, (dtf_topology **)&errand->result, error);
    case GET:
        return dtf_member_get(errand->member, errand->name, 0, &errand->result, &errand->size, error);
    case BARRIER:
        return dtf_member_barrier(errand->member, errand->name, 0, error);
    default:
        return dtf_member_shutdown(errand->member, error);
    }
}

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    dtf_error error;
    on_done(&errand->outcome, perform(errand, &error) == DTF_OK ? NULL : &error);
    return NULL;
}

int64_t call_count(dtf_node *node)
{
    return counter(node, NULL, "grpc_calls");
}

void await_calls_above(dtf_node *node, int64_t count)
{
    assert_eventually(call_count(node) > count);
}

struct errand *errand_start(const struct hand *hand, enum errand_kind kind, const char *name)
{
    assert_true(errand_count < MAX_ERRANDS);
    struct errand *errand = &errands[errand_count++];
    *errand = (struct errand){.member = hand->member, .kind = kind};
    snprintf(errand->name, sizeof errand->name, "%s", name);
    int64_t before = call_count(hand->node);
    assert_int_equal(pthread_create(&errand->thread, NULL, run_errand, errand), 0);
    assert_eventually(call_count(hand->node) != before || has_ended(&errand->outcome));
    return errand;
}

dtf_code errand_finish(struct errand *errand, dtf_error *error)
{
    return await(&errand->outcome, error);
}
