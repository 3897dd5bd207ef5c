/* Members whose processes die, freeze, restart or exit. */
#include "base/error.h"
#include "tests/coordination/crew.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define SIZE 3
#define MISSED 10
#define EARLY_TIMEOUT_MS 5000
#define TENSOR_SIZE 4096

static unsigned interval_ms = 50;

/* Of a member whose silence, or whose coordinator's, is to be noticed. */
#define ALERT OPTIONS(.heartbeat_interval_ms = interval_ms, .max_missed_heartbeats = MISSED)

/* The pause is the stimulus. */
static void outlast_the_heartbeats(void)
{
    sleep_ms(interval_ms * MISSED * 2);
}

/* Sends a tensor to one task, and checks the one that it gets from another. */
static dtf_code pass_round(dtf_node *node, const char *next, const char *previous, int64_t step,
                           dtf_error *error)
{
    static const int64_t length = TENSOR_SIZE;
    char data[TENSOR_SIZE];
    char got[TENSOR_SIZE];
    fill(data, sizeof data, (uint64_t)step);
    dtf_tensor tensor = byte_tensor(data, &length);
    struct outcome sent = {0};
    dtf_code code = dtf_send_async(node, TO(next, .step = step, .name = "t", .timeout_ms = PATIENCE_MS / 2),
                                   &tensor, on_done, &sent, NULL, error);
    if (code != DTF_OK)
        return code;
    code = dtf_recv_buf(node, FROM(previous, .step = step, .name = "t", .timeout_ms = PATIENCE_MS / 2), got,
                        sizeof got, error);
    eventually_within(WAIT_FOREVER, has_ended(&sent));
    if (code == DTF_OK && memcmp(got, data, sizeof data) != 0)
        return error_set(error, DTF_DATA_LOSS, "the tensor from %s is wrong", previous);
    return code == DTF_OK ? error_copy(error, &sent.error) : code;
}

struct ring {
    struct hand *crew;
    unsigned first, count; /* The tasks that it has. */
    unsigned first_here;
};

/* A session's id is a step that no earlier session has used. */
static dtf_code work(const struct hand *hand, unsigned index, unsigned first, unsigned count,
                     dtf_error *error)
{
    static const char *const tasks[SIZE] = {"worker:0", "worker:1", "worker:2"};
    dtf_code code = pass_round(hand->node, tasks[first + (index - first + 1) % count],
                               tasks[first + (index - first + count - 1) % count],
                               (int64_t)(dtf_member_session(hand->member) >> 1), error);
    return code == DTF_OK ? dtf_member_barrier(hand->member, "worked", PATIENCE_MS, error) : code;
}

static dtf_code work_here(unsigned i, void *context, dtf_error *error)
{
    struct ring *ring = context;
    unsigned index = ring->first_here + i;
    return work(&ring->crew[index], index, ring->first, ring->count, error);
}

static struct hand own; /* A child's. */

static dtf_code join(unsigned index, const dtf_member_options *options, dtf_error *error)
{
    own.node = team_node(SIZE, index, NULL);
    hand_enlist(&own, options);
    team_report_ready();
    return dtf_member_connect(own.member, error);
}

static dtf_code finish(dtf_code code, dtf_error *error)
{
    if (code == DTF_OK)
        code = dtf_member_shutdown(own.member, error);
    dtf_node_destroy(own.node);
    return code;
}

static dtf_code work_and_idle(unsigned index, const dtf_member_options *options, dtf_error *error)
{
    dtf_code code = join(index, options, error);
    /* The node's thread starts the Watch before it copies this, so the Watch leaves ahead of the barrier. */
    if (code == DTF_OK)
        code = pass_round(own.node, dtf_node_task(own.node), dtf_node_task(own.node), 0, error);
    if (code != DTF_OK || (code = work(&own, index, 0, SIZE, error)) != DTF_OK)
        return finish(code, error);
    /* It ends only if it outlives its session, and hears why. */
    eventually_within(WAIT_FOREVER, has_ended(&own.failure));
    dtf_node_destroy(own.node);
    return DTF_OK;
}

static dtf_code play_victim(unsigned index, dtf_error *error)
{
    return work_and_idle(index, ALERT, error);
}

static dtf_code play_unmissed(unsigned index, dtf_error *error)
{
    return work_and_idle(index, NULL, error);
}

static dtf_code play_plain(unsigned index, dtf_error *error)
{
    own.node = team_node(SIZE, index, NULL);
    hand_enlist_plainly(&own);
    team_report_ready();
    dtf_code code = dtf_member_connect(own.member, error);
    if (code == DTF_OK)
        code = dtf_member_barrier(own.member, "resumed", PATIENCE_MS, error);
    if (code == DTF_OK)
        eventually_within(WAIT_FOREVER, has_ended(&own.failure));
    dtf_node_destroy(own.node);
    return code;
}

static dtf_code play_early(unsigned index, dtf_error *error)
{
    own.node = team_node(SIZE, index, "\"peer_timeout_ms\": 4000");
    hand_enlist(&own, OPTIONS(.connect_timeout_ms = EARLY_TIMEOUT_MS));
    team_report_ready();
    return finish(dtf_member_connect(own.member, error), error);
}

static dtf_code play_worker(unsigned index, dtf_error *error)
{
    dtf_code code = join(index, NULL, error);
    return finish(code == DTF_OK ? work(&own, index, 0, SIZE, error) : code, error);
}

static dtf_code play_alert(unsigned index, dtf_error *error)
{
    dtf_code code = join(index, ALERT, error);
    void *value = NULL;
    if (code == DTF_OK) {
        team_report_ready();
        code = dtf_member_get(own.member, "go", 0, &value, NULL, error);
    }
    free(value);
    return finish(code, error);
}

static dtf_code play_hasty(unsigned index, dtf_error *error)
{
    dtf_code code = join(index, NULL, error);
    if (code == DTF_OK && (code = dtf_member_shutdown(own.member, error)) == DTF_OK)
        raise(SIGKILL);
    return code;
}

static struct child spawn(const char *role, unsigned index)
{
    struct child child = team_spawn(role, index);
    team_await_ready(&child);
    return child;
}

/* The victim is the first task or the last, and the two others are in this process. */
static unsigned first_survivor(unsigned victim)
{
    return victim == 0 ? 1 : 0;
}

static void connect_and_work(struct hand *crew, unsigned victim, unsigned first, unsigned count)
{
    unsigned here = first_survivor(victim);
    crew_connect(crew, here, here + 1);
    team_run(2, work_here, &(struct ring){crew, first, count, here});
}

static struct child start_with(struct hand *crew, const char *role, unsigned victim)
{
    struct child child = spawn(role, victim);
    crew_start(crew, SIZE, first_survivor(victim), first_survivor(victim) + 1, victim == 0 ? ALERT : NULL);
    connect_and_work(crew, victim, 0, SIZE);
    return child;
}

/* Everything that worker:1 can wait for, and the other survivor's get. */
static void assert_blocked_calls_fail(struct hand *crew, const struct child *child, unsigned victim,
                                      int signal)
{
    static const int64_t length = 1;
    const char *name = victim == 0 ? "worker:0" : "worker:2";
    struct hand *other = &crew[victim == 0 ? 2 : 0];
    struct blocked_call *blocked_calls[4];
    blocked_calls[0] = blocked_call_start(other, GET, "never");
    blocked_calls[1] = blocked_call_start(&crew[1], GET, "never");
    blocked_calls[2] = blocked_call_start(&crew[1], BARRIER, "never");
    blocked_calls[3] = blocked_call_start(&crew[1], TOPOLOGY, "");
    static struct outcome transfers[2];
    memset(transfers, 0, sizeof transfers);
    dtf_tensor tensor = byte_tensor("x", &length);
    assert_ok(dtf_send_async(crew[1].node, TO(name, .name = "never"), &tensor, on_done, &transfers[0], NULL,
                             &error));
    assert_ok(dtf_recv_tensor_async(crew[1].node, FROM(name, .name = "never"), on_tensor, &transfers[1], NULL,
                                    &error));
    team_signal(child->pid, signal);

    for (size_t i = 0; i < COUNT_OF(blocked_calls); i++)
        assert_fails(blocked_call_finish(blocked_calls[i], &error), DTF_UNAVAILABLE, name);
    const struct hand *survivors[] = {&crew[1], other};
    for (size_t i = 0; i < COUNT_OF(survivors); i++) {
        assert_int_equal(survivors[i]->failure.calls, 1);
        assert_contains(survivors[i]->failure.error.message, name);
        assert_int_equal(survivors[i]->reported, victim != 0);
        assert_int_equal(dtf_member_state(survivors[i]->member), DTF_MEMBER_CLOSED);
    }
    for (size_t i = 0; i < COUNT_OF(transfers); i++)
        assert_fails(await(&transfers[i], &error), DTF_UNAVAILABLE, signal == SIGSTOP ? "heartbeats" : name);
}

static void reconnect_and_finish(struct hand *crew, unsigned victim, unsigned first, unsigned count)
{
    unsigned here = first_survivor(victim);
    uint64_t old = dtf_member_session(crew[here].member);
    for (unsigned i = here; i <= here + 1; i++) {
        assert_int_equal(crew[i].failure.calls, 1);
        hand_enlist(&crew[i], NULL);
    }
    connect_and_work(crew, victim, first, count);
    assert_int_not_equal(dtf_member_session(crew[here].member), old);
    crew_shut_down(crew, here, here + 1);
}

static void go_on_without(struct hand *crew, unsigned victim)
{
    unsigned first = first_survivor(victim);
    for (unsigned i = first; i <= first + 1; i++) {
        char json[512];
        snprintf(json, sizeof json,
                 "{\"cluster\": {\"worker\": {\"%u\": \"%s\", \"%u\": \"%s\"}}, \"task\": \"worker:%u\"}",
                 first, team_address(first), first + 1, team_address(first + 1), i);
        dtf_config *config = NULL;
        assert_ok(dtf_config_parse(json, strlen(json), &config, &error));
        assert_ok(dtf_node_update_cluster(crew[i].node, config, NULL, &error));
        dtf_config_free(config);
    }
    reconnect_and_finish(crew, victim, first, 2);
}

static void go_on_with_a_restart(struct hand *crew, unsigned victim)
{
    struct child child = spawn("worker", victim);
    reconnect_and_finish(crew, victim, 0, SIZE);
    assert_int_equal(team_reap(&child, 0), 0);
}

static void a_death_fails_blocked_calls_and_the_task_can_restart(void **state)
{
    struct child child = start_with(*state, "victim", 2);
    assert_blocked_calls_fail(*state, &child, 2, SIGKILL);
    team_reap(&child, 0);
    go_on_with_a_restart(*state, 2);
}

static void a_freeze_fails_blocked_calls_and_the_others_can_go_on(void **state)
{
    struct child child = start_with(*state, "victim", 2);
    assert_blocked_calls_fail(*state, &child, 2, SIGSTOP);
    go_on_without(*state, 2);
    assert_int_equal(team_reap(&child, SIGCONT), 0);
}

static void the_coordinators_death_fails_blocked_calls_and_it_can_restart(void **state)
{
    struct child child = start_with(*state, "unmissed", 0);
    assert_blocked_calls_fail(*state, &child, 0, SIGKILL);
    team_reap(&child, 0);
    go_on_with_a_restart(*state, 0);
}

static void a_frozen_coordinator_fails_blocked_calls_and_another_can_take_over(void **state)
{
    struct child child = start_with(*state, "unmissed", 0);
    assert_blocked_calls_fail(*state, &child, 0, SIGSTOP);
    go_on_without(*state, 0);
    team_reap(&child, SIGKILL);
}

static void start_plainly(struct hand *crew, unsigned index)
{
    crew[index].node = team_node(SIZE, index, NULL);
    hand_enlist_plainly(&crew[index]);
}

/* The test's patience is far below the default timeout. */
static void by_default_a_pause_is_outlasted_and_a_death_is_noticed(void **state)
{
    struct hand *crew = *state;
    struct child children[] = {spawn("plain", 0), spawn("plain", 2)};
    start_plainly(crew, 1);
    crew_connect(crew, 1, 1);
    team_signal(children[1].pid, SIGSTOP);
    /* The stimulus: longer than the 10 s after which a silence is reported. */
    sleep_ms(11000);
    kill(children[1].pid, SIGCONT);
    assert_ok(dtf_member_barrier(crew[1].member, "resumed", PATIENCE_MS, &error));
    team_reap(&children[1], SIGKILL);
    assert_fails(await(&crew[1].failure, &error), DTF_UNAVAILABLE, "worker:2");
    team_reap(&children[0], SIGKILL);
}

static void by_default_the_coordinators_death_is_noticed(void **state)
{
    struct hand *crew = *state;
    struct child child = spawn("plain", 0);
    start_plainly(crew, 1);
    start_plainly(crew, 2);
    crew_connect(crew, 1, 2);
    team_reap(&child, SIGKILL);
    for (unsigned i = 1; i < SIZE; i++)
        assert_fails(await(&crew[i].failure, &error), DTF_UNAVAILABLE, "worker:0");
}

static void a_long_wait_outlasts_a_suspension_that_is_longer_still(void **state)
{
    struct hand *crew = *state;
    struct child child = spawn("early", 0);
    /* The child is the coordinator, so it counts its own Connect at both ends. */
    struct hand *asker = &crew[SIZE];
    asker->node = outsider();
    assert_eventually(counter_at(asker->node, team_address(0), "grpc_calls") >= 2);
    team_signal(child.pid, SIGSTOP);
    crew_start(crew, SIZE, 1, 2, NULL);
    /* The stimulus: a suspension that outlasts the timeout. */
    sleep_ms(2 * EARLY_TIMEOUT_MS);
    kill(child.pid, SIGCONT);
    /* Shows that the child doesn't give up as it wakes. */
    sleep_ms(300);
    crew_connect(crew, 1, 2);
    crew_shut_down(crew, 1, 2);
    assert_int_equal(team_reap(&child, 0), 0);
}

static void a_restart_is_reported_before_any_heartbeat_is_missed(void **state)
{
    struct hand *crew = *state;
    struct child child = start_with(crew, "unmissed", 2);
    team_reap(&child, SIGKILL);
    child = spawn("worker", 2);
    for (unsigned i = 0; i < 2; i++)
        assert_fails(await(&crew[i].failure, &error), DTF_ABORTED, "worker:2 has restarted");
    reconnect_and_finish(crew, 2, 0, SIZE);
    assert_int_equal(team_reap(&child, 0), 0);
}

static void a_restarted_coordinator_refuses_the_next_heartbeat(void **state)
{
    struct hand *crew = *state;
    struct child child = spawn("unmissed", 0);
    crew_start(crew, SIZE, 1, 2, NULL);
    connect_and_work(crew, 0, 0, SIZE);
    team_reap(&child, SIGKILL);
    crew[0].node = team_node(SIZE, 0, NULL);
    for (unsigned i = 1; i < SIZE; i++) {
        assert_fails(await(&crew[i].failure, &error), DTF_ABORTED, "is stale");
        assert_true(crew[i].reported);
    }
}

static void a_death_fails_a_shutdown(void **state)
{
    struct hand *crew = *state;
    struct child child = start_with(crew, "victim", 2);
    struct blocked_call *shutdown = blocked_call_start(&crew[1], SHUTDOWN, "");
    team_reap(&child, SIGKILL);
    assert_fails(blocked_call_finish(shutdown, &error), DTF_UNAVAILABLE, "worker:2");
    assert_false(has_ended(&crew[1].failure));
}

static void the_coordinators_death_fails_a_shutdown(void **state)
{
    struct hand *crew = *state;
    struct child child = start_with(crew, "unmissed", 0);
    struct blocked_call *shutdown = blocked_call_start(&crew[1], SHUTDOWN, "");
    team_reap(&child, SIGKILL);
    assert_fails(blocked_call_finish(shutdown, &error), DTF_UNAVAILABLE, "worker:0");
}

static void heartbeats_that_a_member_misses_during_shutdown_are_harmless(void **state)
{
    struct hand *crew = *state;
    struct child child = spawn("alert", 2);
    crew_start(crew, SIZE, 0, 1, NULL);
    crew_connect(crew, 0, 1);
    assert_ok(dtf_member_set(crew[1].member, "go", "", 0, &error));
    /* The coordinator's own Connect at both ends, two more, the Set, the Get and then the child's Shutdown.
     */
    await_calls_above(crew[0].node, 6);
    team_signal(child.pid, SIGSTOP);
    outlast_the_heartbeats();
    struct blocked_call *last = blocked_call_start(&crew[0], SHUTDOWN, "");
    assert_ok(dtf_member_shutdown(crew[1].member, &error));
    assert_int_equal(team_reap(&child, SIGCONT), 0);
    assert_ok(blocked_call_finish(last, &error));
}

static void heartbeats_that_the_coordinator_misses_during_shutdown_are_harmless(void **state)
{
    struct hand *crew = *state;
    struct child child = spawn("hasty", 0);
    crew_start(crew, SIZE, 1, 1, ALERT);
    crew_start(crew, SIZE, 2, 2, NULL);
    crew_connect(crew, 1, 2);
    struct blocked_call *early = blocked_call_start(&crew[1], SHUTDOWN, "");
    team_signal(child.pid, SIGSTOP);
    outlast_the_heartbeats();
    kill(child.pid, SIGCONT);
    assert_ok(dtf_member_shutdown(crew[2].member, &error));
    assert_ok(blocked_call_finish(early, &error));
    assert_int_equal(team_reap(&child, 0), 128 + SIGKILL);
}

static void a_stalled_coordinator_hears_its_members_before_it_judges(void **state)
{
    struct hand *crew = *state;
    struct child children[] = {spawn("alert", 0), spawn("alert", 1)};
    crew_start(crew, SIZE, 2, 2, NULL);
    crew_connect(crew, 2, 2);
    for (size_t i = 0; i < COUNT_OF(children); i++)
        team_await_ready(&children[i]);
    for (size_t i = 0; i < COUNT_OF(children); i++)
        team_signal(children[i].pid, SIGSTOP);
    outlast_the_heartbeats();
    kill(children[0].pid, SIGCONT);
    assert_ok(dtf_member_set(crew[2].member, "go", "", 0, &error));
    kill(children[1].pid, SIGCONT);
    assert_ok(dtf_member_shutdown(crew[2].member, &error));
    for (size_t i = 0; i < COUNT_OF(children); i++)
        assert_int_equal(team_reap(&children[i], 0), 0);
}

static void the_coordinator_may_exit_as_soon_as_it_has_shut_down(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, SIZE, 1, 2, NULL);
    for (unsigned round = 0; round < 3; round++) {
        struct child child = spawn("hasty", 0);
        crew_connect(crew, 1, 2);
        crew_shut_down(crew, 1, 2);
        assert_int_equal(team_reap(&child, 0), 128 + SIGKILL);
        hand_enlist(&crew[1], NULL);
        hand_enlist(&crew[2], NULL);
    }
}

int main(int argc, char **argv)
{
    static const struct role roles[] = {
        {"victim", play_victim}, {"unmissed", play_unmissed}, {"plain", play_plain}, {"early", play_early},
        {"worker", play_worker}, {"alert", play_alert},       {"hasty", play_hasty}};
    if (argc > 1 && strcmp(argv[1], "rdma") == 0)
        interval_ms *= 10;
    team_main(argc, argv, roles, COUNT_OF(roles));
    const struct CMUnitTest over_a_plugin[] = {
        crew_test(a_death_fails_blocked_calls_and_the_task_can_restart),
        crew_test(a_freeze_fails_blocked_calls_and_the_others_can_go_on),
    };
    const struct CMUnitTest tests[] = {
        crew_test(a_death_fails_blocked_calls_and_the_task_can_restart),
        crew_test(a_freeze_fails_blocked_calls_and_the_others_can_go_on),
        crew_test(the_coordinators_death_fails_blocked_calls_and_it_can_restart),
        crew_test(a_frozen_coordinator_fails_blocked_calls_and_another_can_take_over),
        crew_test(by_default_a_pause_is_outlasted_and_a_death_is_noticed),
        crew_test(by_default_the_coordinators_death_is_noticed),
        crew_test(a_long_wait_outlasts_a_suspension_that_is_longer_still),
        crew_test(a_restart_is_reported_before_any_heartbeat_is_missed),
        crew_test(a_restarted_coordinator_refuses_the_next_heartbeat),
        crew_test(a_death_fails_a_shutdown),
        crew_test(the_coordinators_death_fails_a_shutdown),
        crew_test(heartbeats_that_a_member_misses_during_shutdown_are_harmless),
        crew_test(heartbeats_that_the_coordinator_misses_during_shutdown_are_harmless),
        crew_test(a_stalled_coordinator_hears_its_members_before_it_judges),
        crew_test(the_coordinator_may_exit_as_soon_as_it_has_shut_down),
    };
    return argc > 1 ? cmocka_run_group_tests(over_a_plugin, NULL, NULL)
                    : cmocka_run_group_tests(tests, NULL, NULL);
}
