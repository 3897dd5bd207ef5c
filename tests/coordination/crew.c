#include "tests/coordination/crew.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_BLOCKED_CALLS 128
#define INTERVAL_MS 200

static struct blocked_call blocked_calls[MAX_BLOCKED_CALLS];
static size_t blocked_call_count;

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

static void all_do(struct hand *crew, unsigned first, unsigned last, enum blocked_call_kind kind)
{
    struct blocked_call *started[CREW_MAX_SIZE];
    for (unsigned i = first; i <= last; i++)
        started[i] = blocked_call_start(&crew[i], kind, "");
    for (unsigned i = first; i <= last; i++)
        assert_ok(blocked_call_finish(started[i], &error));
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
    blocked_call_count = 0;
    return *state ? 0 : -1;
}

int crew_teardown(void **state)
{
    struct hand *crew = *state;
    team_teardown(state);
    for (size_t i = CREW_MAX_SIZE; i-- > 0;)
        dtf_node_destroy(crew[i].node);
    for (size_t i = 0; i < blocked_call_count; i++) {
        pthread_join(blocked_calls[i].thread, NULL);
        free(blocked_calls[i].result);
    }
    free(crew);
    return 0;
}

static dtf_code perform(struct blocked_call *blocked_call, dtf_error *error)
{
    switch (blocked_call->kind) {
    case CONNECT:
        return dtf_member_connect(blocked_call->member, error);
    case TOPOLOGY:
        return dtf_member_topology(blocked_call->member, NULL, 0, 0, (dtf_topology **)&blocked_call->result,
                                   error);
    case GET:
        return dtf_member_get(blocked_call->member, blocked_call->name, 0, &blocked_call->result,
                              &blocked_call->size, error);
    case BARRIER:
        return dtf_member_barrier(blocked_call->member, blocked_call->name, 0, error);
    default:
        return dtf_member_shutdown(blocked_call->member, error);
    }
}

static void *run_blocked_call(void *argument)
{
    struct blocked_call *blocked_call = argument;
    dtf_error error;
    on_done(&blocked_call->outcome, perform(blocked_call, &error) == DTF_OK ? NULL : &error);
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

struct blocked_call *blocked_call_start(const struct hand *hand, enum blocked_call_kind kind,
                                        const char *name)
{
    assert_true(blocked_call_count < MAX_BLOCKED_CALLS);
    struct blocked_call *blocked_call = &blocked_calls[blocked_call_count++];
    *blocked_call = (struct blocked_call){.member = hand->member, .kind = kind};
    snprintf(blocked_call->name, sizeof blocked_call->name, "%s", name);
    int64_t before = call_count(hand->node);
    assert_int_equal(pthread_create(&blocked_call->thread, NULL, run_blocked_call, blocked_call), 0);
    assert_eventually(call_count(hand->node) != before || has_ended(&blocked_call->outcome));
    return blocked_call;
}

dtf_code blocked_call_finish(struct blocked_call *blocked_call, dtf_error *error)
{
    return await(&blocked_call->outcome, error);
}
