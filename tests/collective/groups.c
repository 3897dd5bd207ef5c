/* Forming groups, and what the calls refuse. */
#include "tests/collective/party.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_GROUPS 256
#define MAX_LED_GROUPS 1024
#define MAX_OUTSTANDING 65536

/* A dtf_group_create on a thread of its own. */
struct joiner {
    pthread_t thread;
    unsigned index;
    dtf_group_options args;
    dtf_error error;
};

static void *run_joiner(void *argument)
{
    struct joiner *joiner = argument;
    dtf_group_create(party.nodes[joiner->index], &joiner->args, &party.groups[joiner->index], &joiner->error);
    return NULL;
}

static void begin_joining(struct joiner *joiner, unsigned index, const dtf_group_options *args)
{
    *joiner = (struct joiner){.index = index, .args = *args};
    assert_int_equal(pthread_create(&joiner->thread, NULL, run_joiner, joiner), 0);
}

static dtf_code end_joining(struct joiner *joiner, dtf_error *error)
{
    pthread_join(joiner->thread, NULL);
    *error = joiner->error;
    return error->code;
}

/* A call is counted a moment before it is served. Nothing outside the leader shows the latter, hence the
 * pause. */
static void await_calls(dtf_node *leader, int64_t count)
{
    assert_eventually(counter(leader, NULL, "grpc_calls") >= count);
    sleep_ms(100);
}

static void ranks_go_by_index_not_by_spelling(void **state)
{
    (void)state;
    party_start(11, 11);
    party_group(11, NULL);
    for (unsigned i = 0; i < 11; i++) {
        assert_int_equal(dtf_group_size(party.groups[i]), 11);
        assert_int_equal(dtf_group_rank(party.groups[i]), i);
        assert_string_equal(dtf_group_task(party.groups[3], i), dtf_node_task(party.nodes[i]));
    }
    assert_null(dtf_group_task(party.groups[0], 11));
    party_counts_itself(11);
}

static void a_member_waits_for_a_leader_that_is_not_up_and_no_member(void **state)
{
    (void)state;
    struct joiner joiners[2];
    party_start(3, 2);
    for (unsigned i = 0; i < 2; i++)
        begin_joining(&joiners[i], i, GROUP(.size = 2, .leader = "worker:2"));
    for (unsigned i = 0; i < 2; i++)
        assert_eventually(counter(party.nodes[i], NULL, "grpc_calls") > 0);
    party.nodes[2] = team_node(3, 2, NULL);
    for (unsigned i = 0; i < 2; i++)
        assert_ok(end_joining(&joiners[i], &error));
    party_counts_itself(2);
}

static void members_get_the_same_step_sequence(void **state)
{
    (void)state;
    int64_t steps[3];
    party_start(2, 2);
    party_group(2, NULL);
    assert_ok(dtf_group_step_sequence(party.groups[0], 7, 0, &steps[0], &error));
    assert_ok(dtf_group_step_sequence(party.groups[1], 7, 0, &steps[1], &error));
    assert_ok(dtf_group_step_sequence(party.groups[1], 8, 0, &steps[2], &error));
    assert_int_equal(steps[0], steps[1]);
    assert_int_not_equal(steps[0], steps[2]);
    assert_in_range(steps[0], 0, (INT64_C(1) << 56) - 1);
}

static void disagreement_on_the_size_fails_late_members_too(void **state)
{
    (void)state;
    struct joiner joiners[2];
    party_start(3, 3);
    begin_joining(&joiners[0], 0, GROUP(.size = 3));
    begin_joining(&joiners[1], 1, GROUP(.size = 2));
    for (unsigned i = 0; i < 2; i++)
        assert_fails(end_joining(&joiners[i], &error), DTF_INVALID_ARGUMENT, "worker:0 has 3");
    assert_fails(dtf_group_create(party.nodes[2], NULL, &party.groups[2], &error), DTF_INVALID_ARGUMENT,
                 "worker:1 has 2");
    party_group(3, NULL);
    party_counts_itself(3);
}

static void a_latecomer_with_another_size_is_refused(void **state)
{
    (void)state;
    party_start(3, 3);
    party_group(2, GROUP(.size = 2));
    assert_fails(dtf_group_create(party.nodes[2], NULL, &party.groups[2], &error), DTF_INVALID_ARGUMENT,
                 "worker:0 has 2, and worker:2 has 3");
    party_counts_itself(2);
}

static void a_group_that_does_not_gather_times_out(void **state)
{
    (void)state;
    party_start(2, 1);
    assert_fails(dtf_group_create(party.nodes[0], GROUP(.timeout_ms = 30), &party.groups[0], &error),
                 DTF_DEADLINE_EXCEEDED, "2 members did not gather within 30 ms");
}

/* Of three tasks, it knows only where it and worker:0 are. */
static dtf_node *misinformed_node(unsigned index)
{
    return node_from(true, "{\"cluster\": {\"worker\": [\"%s\", \"%s\", \"%s\"]}, \"task\": \"worker:%u\"}",
                     team_address(0), team_address(index == 1 ? 1 : 3), team_address(index == 2 ? 2 : 3),
                     index);
}

/* The environment changes only while no node runs, for gRPC's threads read it. */
static int make_calls_wait(void **state)
{
    (void)state;
    return setenv("GRPC_FAIL_FAST", "false", 1);
}

static int let_calls_fail(void **state)
{
    party_teardown(state);
    return unsetenv("GRPC_FAIL_FAST");
}

static void the_timeout_covers_a_neighbour_that_cannot_be_reached(void **state)
{
    (void)state;
    struct joiner joiner;
    int listener = listen_at(team_address(3));
    for (unsigned i = 1; i <= 2; i++)
        party.nodes[i] = started(misinformed_node(i));
    party_start(3, 1);
    begin_joining(&joiner, 2, GROUP(.size = 2));
    await_calls(party.nodes[0], 1);
    assert_fails(
        dtf_group_create(party.nodes[1], GROUP(.size = 2, .timeout_ms = 1000), &party.groups[1], &error),
        DTF_DEADLINE_EXCEEDED, "worker:1 could not reach worker:2 within 1000 ms");
    dtf_node_stop(party.nodes[2]);
    pthread_join(joiner.thread, NULL);
    close(listener);
}

static dtf_code wait_for_four(unsigned index, dtf_error *error)
{
    dtf_group *group;
    return dtf_group_create(team_node(4, index, NULL), NULL, &group, error);
}

static void a_member_killed_while_the_group_forms_fails_the_others(void **state)
{
    (void)state;
    struct joiner joiner;
    party_start(4, 3);
    struct child child = team_spawn("wait_for_four", 3);
    begin_joining(&joiner, 1, GROUP(.key = 0));
    await_calls(party.nodes[0], 2);
    team_reap(&child, SIGKILL);
    assert_fails(end_joining(&joiner, &error), DTF_ABORTED, "worker:3");
    assert_fails(dtf_group_create(party.nodes[2], NULL, &party.groups[2], &error), DTF_ABORTED, "worker:3");

    /* worker:0 was never in that group, and is the first to ask for the smaller one. */
    struct joiner survivors[3];
    int64_t calls = counter(party.nodes[0], NULL, "grpc_calls");
    begin_joining(&survivors[0], 0, GROUP(.size = 3, .timeout_ms = PATIENCE_MS));
    await_calls(party.nodes[0], calls + 2);
    for (unsigned i = 1; i < 3; i++)
        begin_joining(&survivors[i], i, &survivors[0].args);
    for (unsigned i = 0; i < 3; i++)
        assert_ok(end_joining(&survivors[i], &error));
    party_counts_itself(3);
}

static void stopping_the_leader_fails_those_who_wait_to_join(void **state)
{
    (void)state;
    struct joiner joiners[2];
    party_start(3, 2);
    for (unsigned i = 0; i < 2; i++)
        begin_joining(&joiners[i], i, GROUP(.key = 0));
    await_calls(party.nodes[0], 3);
    dtf_node_stop(party.nodes[0]);
    assert_fails(end_joining(&joiners[0], &error), DTF_CANCELLED, "worker:0 has stopped");
    assert_fails(end_joining(&joiners[1], &error), DTF_UNAVAILABLE, "worker:0");
}

static void bad_arguments_are_refused_and_the_group_goes_on(void **state)
{
    (void)state;
    party_start(2, 2);
    dtf_group *group;
    assert_fails(dtf_group_create(party.nodes[0], GROUP(.size = 3), &group, &error), DTF_INVALID_ARGUMENT,
                 "the cluster has 2 tasks");
    assert_fails(dtf_group_create(party.nodes[0], GROUP(.leader = "ps:0"), &group, &error),
                 DTF_INVALID_ARGUMENT, "ps");
    party_group(2, NULL);
    group = party.groups[0];
    int32_t values[3] = {0};
    const int64_t length = 2;
    dtf_tensor bytes = vector_of(DTF_UINT8, values, &length);
    dtf_tensor tensor = vector_of(DTF_INT32, values, &length);
    assert_fails(dtf_all_reduce(group, NULL, &bytes, &error), DTF_INVALID_ARGUMENT,
                 "all-reduce can't sum uint8");
    assert_fails(dtf_all_reduce(group, REDUCE(.reduction = 3), &tensor, &error), DTF_INVALID_ARGUMENT,
                 "the reduction is none of");
    assert_fails(dtf_all_reduce(group, REDUCE(.output = values + 1), &tensor, &error), DTF_INVALID_ARGUMENT,
                 "overlaps");
    assert_fails(dtf_broadcast(group, BROADCAST(.root = 2), &tensor, &error), DTF_INVALID_ARGUMENT,
                 "root is rank 2");
    tensor.dead = true;
    assert_fails(dtf_broadcast(group, NULL, &tensor, &error), DTF_INVALID_ARGUMENT, "dead");
    party_counts_itself(2);
}

static void groups_are_bounded_at_members_and_at_the_leader(void **state)
{
    (void)state;
    enum {
        FULL = MAX_LED_GROUPS / MAX_GROUPS
    };
    party_start(FULL + 1, FULL + 1);
    dtf_group *group, *refused;
    for (int32_t key = 0; key < MAX_LED_GROUPS; key++)
        assert_ok(dtf_group_create(party.nodes[key % FULL], GROUP(.key = key, .size = 1), &group, &error));
    const dtf_group_options *args = GROUP(.key = -1, .size = 1);
    assert_fails(dtf_group_create(party.nodes[1], args, &refused, &error), DTF_RESOURCE_EXHAUSTED,
                 "in 256 groups");
    assert_fails(dtf_group_create(party.nodes[FULL], args, &refused, &error), DTF_RESOURCE_EXHAUSTED,
                 "the leader has 1024 groups");
    int64_t step;
    assert_ok(dtf_group_step_sequence(group, 0, 0, &step, &error));
    dtf_group_destroy(group);
    assert_eventually(dtf_group_create(party.nodes[FULL], args, &group, NULL) == DTF_OK);
}

static void count_failure(void *count, const dtf_error *error)
{
    *(unsigned *)count += error != NULL;
}

static void outstanding_collectives_are_bounded(void **state)
{
    (void)state;
    party_start(2, 2);
    party_group(2, NULL);
    unsigned failures = 0;
    const int64_t length = 0;
    dtf_tensor tensor = vector_of(DTF_INT32, NULL, &length);
    for (unsigned i = 0; i < MAX_OUTSTANDING; i++)
        assert_ok(
            dtf_all_reduce_async(party.groups[0], NULL, &tensor, count_failure, &failures, NULL, &error));
    assert_fails(dtf_all_reduce(party.groups[0], NULL, &tensor, &error), DTF_RESOURCE_EXHAUSTED, "65536");
    assert_ok(dtf_all_reduce(party.groups[1], NULL, &tensor, &error));
    dtf_group_destroy(party.groups[0]);
    assert_in_range(failures, MAX_OUTSTANDING - 1, MAX_OUTSTANDING);
}

struct posted {
    struct outcome outcome;
    void (*run)(void *task);
    void *task;
};

static void post(void *context, void (*run)(void *task), void *task)
{
    struct posted *posted = context;
    posted->run = run;
    posted->task = task;
    on_done(&posted->outcome, NULL);
}

static void the_callback_runs_on_the_callers_executor(void **state)
{
    (void)state;
    party_start(1, 1);
    party_group(1, NULL);
    struct posted posted = {0};
    party_reduce(0, REDUCE(.executor = &(dtf_executor){post, &posted}),
                 vector_of(DTF_INT32, NULL, &(int64_t){0}));
    assert_ok(await(&posted.outcome, &error));
    assert_false(has_ended(&party.outcomes[0]));
    posted.run(posted.task);
    party_succeeds(1);
}

int main(int argc, char **argv)
{
    static const struct role roles[] = {{"wait_for_four", wait_for_four}};
    team_main(argc, argv, roles, COUNT_OF(roles));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(ranks_go_by_index_not_by_spelling, party_teardown),
        cmocka_unit_test_teardown(a_member_waits_for_a_leader_that_is_not_up_and_no_member, party_teardown),
        cmocka_unit_test_teardown(members_get_the_same_step_sequence, party_teardown),
        cmocka_unit_test_teardown(disagreement_on_the_size_fails_late_members_too, party_teardown),
        cmocka_unit_test_teardown(a_latecomer_with_another_size_is_refused, party_teardown),
        cmocka_unit_test_teardown(a_group_that_does_not_gather_times_out, party_teardown),
        cmocka_unit_test_setup_teardown(the_timeout_covers_a_neighbour_that_cannot_be_reached,
                                        make_calls_wait, let_calls_fail),
        cmocka_unit_test_teardown(a_member_killed_while_the_group_forms_fails_the_others, party_teardown),
        cmocka_unit_test_teardown(stopping_the_leader_fails_those_who_wait_to_join, party_teardown),
        cmocka_unit_test_teardown(bad_arguments_are_refused_and_the_group_goes_on, party_teardown),
        cmocka_unit_test_teardown(groups_are_bounded_at_members_and_at_the_leader, party_teardown),
        cmocka_unit_test_teardown(outstanding_collectives_are_bounded, party_teardown),
        cmocka_unit_test_teardown(the_callback_runs_on_the_callers_executor, party_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
