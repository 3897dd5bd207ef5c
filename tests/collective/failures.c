/* Members that disagree, give up, leave or die. No collective here has a timeout unless that is the point. */
#include "tests/collective/party.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define SIZE 4 /* So that one member is no neighbour of the last. */
#define LAST (SIZE - 1)
#define LARGE 400000

static const int64_t one = 1, two = 2, large = LARGE;
static int32_t values[SIZE][LARGE];

static void reduce(unsigned index, const int64_t *length)
{
    party_reduce(index, NULL, vector_of(DTF_INT32, values[index], length));
}

static void all_fail(unsigned count, dtf_code code, const char *cause)
{
    for (unsigned i = 0; i < count; i++)
        assert_fails(await(&party.outcomes[i], &error), code, cause);
}

/* worker:0 and worker:1 have begun, and worker:2 comes after they have failed. */
static void check_disagreement(const char *first, const char *second)
{
    all_fail(2, DTF_INVALID_ARGUMENT, first);
    reduce(2, &one);
    all_fail(3, DTF_INVALID_ARGUMENT, first);
    all_fail(3, DTF_INVALID_ARGUMENT, second);
    for (unsigned i = 0; i < 3; i++)
        assert_true(values[i][0] == (int32_t)i + 1 && values[i][1] == 0);
    party_group(3, NULL);
}

static void number_values(void)
{
    memset(values, 0, sizeof values);
    for (unsigned i = 0; i < SIZE; i++)
        values[i][0] = (int32_t)i + 1;
}

static void disagreement_fails_all_by_name_and_writes_nothing(void **state)
{
    (void)state;
    party_start(3, 3);
    party_group(3, NULL);
    number_values();
    dtf_tensor other = vector_of(DTF_INT32, values[1], &one);

    reduce(0, &one);
    party_broadcast(1, NULL, other);
    check_disagreement("worker:0 has all-reduce", "worker:1 has broadcast");
    reduce(0, &one);
    party_reduce(1, REDUCE(.reduction = DTF_REDUCE_MAX), other);
    check_disagreement("worker:0 has sum", "worker:1 has max");
    reduce(0, &one);
    party_reduce(1, NULL, vector_of(DTF_FLOAT32, values[1], &one));
    check_disagreement("worker:0 has int32", "worker:1 has float32");
    party_broadcast(0, NULL, vector_of(DTF_INT32, values[0], &one));
    party_broadcast(1, BROADCAST(.root = 2), other);
    check_disagreement("worker:0 has rank 0", "worker:1 has rank 2");
    reduce(0, &two);
    other = vector_of(DTF_INT32, values[1], &two);
    other.rank = 2;
    other.shape = (const int64_t[]){1, 2};
    party_reduce(1, NULL, other);
    check_disagreement("worker:0 has [2]", "worker:1 has [1, 2]");
}

static void disagreement_is_found_between_shapes_that_were_agreed_before(void **state)
{
    (void)state;
    static const int64_t lengths[] = {1, 20000};
    party_start(3, 3);
    party_group(3, NULL);
    for (size_t at = 0; at < COUNT_OF(lengths); at++) {
        for (unsigned i = 0; i < 3; i++)
            reduce(i, &lengths[at]);
        party_succeeds(3);
    }
    number_values();
    reduce(0, &lengths[0]);
    reduce(1, &lengths[1]);
    check_disagreement("worker:0 has [1]", "worker:1 has [20000]");
}

/* All but the last member are then in the ring, or else at the leader. */
static void wait_for_last(bool in_ring)
{
    party_group(SIZE, NULL);
    if (in_ring)
        party_counts_itself(SIZE);
    for (unsigned i = 0; i < LAST; i++)
        reduce(i, &one);
}

static void a_member_that_leaves_fails_those_who_wait(void **state)
{
    (void)state;
    party_start(SIZE, SIZE);
    for (int in_ring = 0; in_ring < 2; in_ring++) {
        wait_for_last(in_ring);
        dtf_group_destroy(party.groups[LAST]);
        party.groups[LAST] = NULL;
        all_fail(LAST, DTF_ABORTED, "worker:3 has left the group");
    }
}

static void a_member_that_cancels_fails_the_others(void **state)
{
    (void)state;
    party_start(SIZE, SIZE);
    for (int in_ring = 0; in_ring < 2; in_ring++) {
        wait_for_last(in_ring);
        dtf_cancel(party.nodes[2], party.outcomes[2].operation);
        assert_fails(await(&party.outcomes[2], &error), DTF_CANCELLED, "worker:2 cancelled");
        all_fail(2, DTF_ABORTED, "worker:2 cancelled");
        reduce(LAST, &two);
        assert_fails(await(&party.outcomes[LAST], &error), DTF_ABORTED, "worker:2 cancelled");
    }
}

static void a_member_that_times_out_fails_the_others(void **state)
{
    (void)state;
    party_start(3, 3);
    party_group(3, NULL);
    reduce(0, &one);
    dtf_tensor tensor = vector_of(DTF_INT32, values[1], &one);
    assert_fails(dtf_all_reduce(party.groups[1], REDUCE(.timeout_ms = 20), &tensor, &error),
                 DTF_DEADLINE_EXCEEDED, "worker:1 timed out after 20 ms");
    all_fail(1, DTF_ABORTED, "worker:1 timed out");
}

static void a_node_that_stops_ends_its_collectives_and_the_others(void **state)
{
    (void)state;
    party_start(SIZE, SIZE);
    wait_for_last(true);
    dtf_node_stop(party.nodes[2]);
    assert_true(has_ended(&party.outcomes[2]));
    reduce(2, &one);
    assert_fails(await(&party.outcomes[2], &error), DTF_CANCELLED, "worker:2 has stopped");
    all_fail(2, DTF_ABORTED, "worker:2 has stopped");
}

static void a_task_that_leaves_the_cluster_fails_its_groups(void **state)
{
    (void)state;
    party_start(SIZE, SIZE);
    wait_for_last(false);
    dtf_config *smaller = team_config(LAST, 1, NULL);
    assert_ok(dtf_node_update_cluster(party.nodes[1], smaller, NULL, &error));
    dtf_config_free(smaller);
    for (unsigned i = 0; i < LAST; i++) {
        dtf_error error;
        assert_int_not_equal(await(&party.outcomes[i], &error), DTF_OK);
        assert_contains(error.message, "worker:3");
    }
}

static dtf_code sum_ones(dtf_group *group, unsigned index, const int64_t *length, dtf_error *error)
{
    values[index][0] = 1;
    dtf_tensor tensor = vector_of(DTF_INT32, values[index], length);
    dtf_code code = dtf_all_reduce(group, NULL, &tensor, error);
    if (code != DTF_OK || values[index][0] == (int32_t)dtf_group_size(group))
        return code;
    *error = (dtf_error){DTF_DATA_LOSS, "the sum is wrong"};
    return error->code;
}

static dtf_code finish_and_leave(unsigned index, void *length, dtf_error *error)
{
    dtf_group *group;
    dtf_code code = dtf_group_create(party.nodes[index], NULL, &group, error);
    if (code == DTF_OK)
        code = sum_ones(group, index, length, error);
    dtf_node_stop(party.nodes[index]);
    return code;
}

static void members_that_finish_and_stop_do_not_fail_the_rest(void **state)
{
    for (int round = 0; round < (party_is_slow() ? 2 : 6); round++) {
        party_start(SIZE, SIZE);
        team_run(SIZE, finish_and_leave, (void *)(round % 2 == 0 ? &one : &large));
        party_teardown(state);
    }
}

static dtf_code finish_and_exit(unsigned index, dtf_error *error)
{
    dtf_group *group;
    if (dtf_group_create(team_node(SIZE, index, NULL), GROUP(.leader = "worker:3"), &group, error) !=
            DTF_OK ||
        sum_ones(group, index, &large, error) != DTF_OK)
        return error->code;
    _exit(0);
}

static void a_leader_that_finishes_and_exits_does_not_fail_the_rest(void **state)
{
    (void)state;
    struct child child = team_spawn("finish_and_exit", LAST);
    party_start(SIZE, LAST);
    party_group(LAST, GROUP(.leader = "worker:3"));
    for (unsigned i = 0; i < LAST; i++) {
        values[i][0] = 1;
        reduce(i, &large);
    }
    party_succeeds(LAST);
    assert_int_equal(team_reap(&child, 0), 0);
    for (unsigned i = 0; i < LAST; i++)
        reduce(i, &large);
    all_fail(LAST, DTF_UNAVAILABLE, "worker:3 is gone");
}

static _Noreturn void wait_to_be_killed(void)
{
    team_report_ready();
    for (;;)
        pause();
}

static dtf_code join_and_idle(unsigned index, dtf_error *error)
{
    dtf_group *group;
    if (dtf_group_create(team_node(SIZE, index, NULL), NULL, &group, error) != DTF_OK)
        return error->code;
    wait_to_be_killed();
}

static void check_loss_before_the_call(int signal)
{
    struct child child = team_spawn("join_and_idle", LAST);
    party_start(SIZE, LAST);
    party_group(LAST, NULL);
    team_await_ready(&child);
    for (unsigned i = 0; i < LAST; i++)
        reduce(i, &one);
    team_signal(child.pid, signal);
    all_fail(LAST, DTF_UNAVAILABLE, "worker:3 is gone");
    team_reap(&child, SIGKILL);
    party_group(LAST, GROUP(.size = LAST));
    party_counts_itself(LAST);
}

static void a_member_killed_before_it_calls_fails_all_and_they_regroup(void **state)
{
    (void)state;
    check_loss_before_the_call(SIGKILL);
    party.nodes[LAST] = team_node(SIZE, LAST, NULL);
    party_group(SIZE, GROUP(.key = 1));
    party_counts_itself(SIZE);
}

static void a_death_is_found_although_calls_wait_and_are_retried(void **state)
{
    (void)state;
    struct child child = team_spawn("join_and_idle", LAST);
    setenv("GRPC_FAIL_FAST", "false", 1);
    for (unsigned i = 0; i < LAST; i++)
        party.nodes[i] = team_node(SIZE, i, "\"retries\": 100");
    unsetenv("GRPC_FAIL_FAST");
    party_group(LAST, NULL);
    team_await_ready(&child);
    for (unsigned i = 0; i < LAST; i++)
        reduce(i, &one);
    team_reap(&child, SIGKILL);
    all_fail(LAST, DTF_UNAVAILABLE, "worker:3 is gone");
}

static void a_frozen_member_fails_all(void **state)
{
    (void)state;
    setenv("DTF_PEER_TIMEOUT_MS", "4000", 1);
    check_loss_before_the_call(SIGSTOP);
    unsetenv("DTF_PEER_TIMEOUT_MS");
}

static dtf_code reduce_until_failure(unsigned index, void *leader, dtf_error *error)
{
    dtf_tensor tensor = vector_of(DTF_INT32, values[index], &large);
    dtf_code code =
        dtf_group_create(party.nodes[index], GROUP(.leader = leader), &party.groups[index], error);
    while (code == DTF_OK)
        code = dtf_all_reduce(party.groups[index], NULL, &tensor, error);
    return code == DTF_UNAVAILABLE && strstr(error->message, "worker:3 is gone") ? DTF_OK : code;
}

static dtf_code die_in_the_ring(unsigned index, const char *leader, dtf_error *error)
{
    dtf_node *node = team_node(SIZE, index, NULL);
    dtf_group *group;
    dtf_tensor tensor = vector_of(DTF_INT32, values[index], &large);
    static struct outcome outcomes[1000];
    if (dtf_group_create(node, GROUP(.leader = leader), &group, error) != DTF_OK)
        return error->code;
    for (size_t i = 0; i < COUNT_OF(outcomes); i++)
        if (dtf_all_reduce_async(group, NULL, &tensor, on_done, &outcomes[i], NULL, error) != DTF_OK)
            return error->code;
    await(&outcomes[0], error);
    /* Puts the death in the middle of a later reduction. */
    sleep_ms(1);
    raise(SIGKILL);
    return DTF_INTERNAL;
}

static dtf_code die_as_member(unsigned index, dtf_error *error)
{
    return die_in_the_ring(index, NULL, error);
}

static dtf_code die_as_leader(unsigned index, dtf_error *error)
{
    return die_in_the_ring(index, "worker:3", error);
}

static void check_death_in_the_ring(const char *role, const char *leader)
{
    struct child child = team_spawn(role, LAST);
    party_start(SIZE, LAST);
    team_run(LAST, reduce_until_failure, (void *)leader);
    assert_int_equal(team_reap(&child, 0), 128 + SIGKILL);
    party_group(LAST, GROUP(.size = LAST));
    party_counts_itself(LAST);
    party.nodes[LAST] = team_node(SIZE, LAST, NULL);
    party_group(SIZE, GROUP(.key = 1));
    party_counts_itself(SIZE);
}

static void a_member_killed_in_the_ring_fails_all(void **state)
{
    (void)state;
    check_death_in_the_ring("die_as_member", NULL);
}

static void a_leader_killed_in_the_ring_fails_all(void **state)
{
    (void)state;
    check_death_in_the_ring("die_as_leader", "worker:3");
}

static dtf_code only_lead(unsigned index, dtf_error *error)
{
    (void)error;
    team_node(SIZE, index, NULL);
    wait_to_be_killed();
}

static void the_death_of_a_leader_that_is_no_member_fails_all(void **state)
{
    (void)state;
    struct child child = team_spawn("only_lead", LAST);
    party_start(SIZE, LAST);
    team_await_ready(&child);
    party_group(LAST, GROUP(.size = LAST, .leader = "worker:3"));
    reduce(0, &one);
    reduce(1, &one);
    team_reap(&child, SIGKILL);
    all_fail(2, DTF_UNAVAILABLE, "the leader worker:3 is gone");
}

int main(int argc, char **argv)
{
    static const struct role roles[] = {{"finish_and_exit", finish_and_exit},
                                        {"join_and_idle", join_and_idle},
                                        {"die_as_member", die_as_member},
                                        {"die_as_leader", die_as_leader},
                                        {"only_lead", only_lead}};
    team_main(argc, argv, roles, COUNT_OF(roles));
    /* Pings over gRPC find it whatever carries the payloads, and take seconds, so once is enough. */
    if (!strstr(pair_transport(0), "shm"))
        cmocka_set_skip_filter("a_frozen_member_fails_all");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(disagreement_fails_all_by_name_and_writes_nothing, party_teardown),
        cmocka_unit_test_teardown(disagreement_is_found_between_shapes_that_were_agreed_before,
                                  party_teardown),
        cmocka_unit_test_teardown(a_member_that_leaves_fails_those_who_wait, party_teardown),
        cmocka_unit_test_teardown(a_member_that_cancels_fails_the_others, party_teardown),
        cmocka_unit_test_teardown(a_member_that_times_out_fails_the_others, party_teardown),
        cmocka_unit_test_teardown(a_node_that_stops_ends_its_collectives_and_the_others, party_teardown),
        cmocka_unit_test_teardown(a_task_that_leaves_the_cluster_fails_its_groups, party_teardown),
        cmocka_unit_test_teardown(members_that_finish_and_stop_do_not_fail_the_rest, party_teardown),
        cmocka_unit_test_teardown(a_leader_that_finishes_and_exits_does_not_fail_the_rest, party_teardown),
        cmocka_unit_test_teardown(a_member_killed_before_it_calls_fails_all_and_they_regroup, party_teardown),
        cmocka_unit_test_teardown(a_death_is_found_although_calls_wait_and_are_retried, party_teardown),
        cmocka_unit_test_teardown(a_frozen_member_fails_all, party_teardown),
        cmocka_unit_test_teardown(a_member_killed_in_the_ring_fails_all, party_teardown),
        cmocka_unit_test_teardown(a_leader_killed_in_the_ring_fails_all, party_teardown),
        cmocka_unit_test_teardown(the_death_of_a_leader_that_is_no_member_fails_all, party_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
