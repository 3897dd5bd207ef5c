/* Peers that are up, not up yet, or restarted: over the transport that the argument names. */
#include "tests/control/team.h"
#include "tests/worker/exchange.h"

#include <signal.h>
#include <stdlib.h>

#define STATUS_OF(name, ...)                                                                                 \
    (&(dtf_status_args){.struct_size = sizeof(dtf_status_args), .task = (name), __VA_ARGS__})

static uint64_t incarnation_of(dtf_node *node, const char *task)
{
    dtf_task_status *status = NULL;
    assert_ok(dtf_get_status(node, STATUS_OF(task, .timeout_ms = PATIENCE_MS), &status, &error));
    uint64_t incarnation = status->devices[0].incarnation;
    free(status);
    return incarnation;
}

static void the_status_lists_the_device_and_outlives_the_node(void **state)
{
    struct pair *pair = *state;
    dtf_node *node = outsider();
    dtf_task_status *status = NULL;
    assert_ok(
        dtf_get_status(node, STATUS_OF(dtf_node_address(pair->ps), .fail_fast = true), &status, &error));
    dtf_node_destroy(node);
    assert_int_equal(status->device_count, 1);
    assert_string_equal(status->devices[0].name, "/job:ps/replica:0/task:0/device:CPU:0");
    assert_string_equal(status->devices[0].type, "CPU");
    assert_int_equal(status->devices[0].incarnation, incarnation_of(pair->worker, "ps:0"));
    assert_int_equal(status->devices[0].incarnation, incarnation_of(pair->ps, "ps:0"));
    assert_int_not_equal(status->devices[0].incarnation, incarnation_of(pair->worker, "worker:0"));
    free(status);
}

static void on_status(void *outcome, const dtf_error *error, dtf_task_status *status)
{
    free(status);
    on_done(outcome, error);
}

static void run_at_once(void *posts, void (*run)(void *task), void *task)
{
    ++*(unsigned *)posts;
    run(task);
}

static void the_status_waits_for_a_task_unless_told_not_to(void **state)
{
    (void)state;
    dtf_node *node = team_node(2, 0, NULL);
    dtf_task_status *status = NULL;
    assert_fails(dtf_get_status(node, STATUS_OF("worker:1", .fail_fast = true), &status, &error),
                 DTF_UNAVAILABLE, "get the status of worker:1");
    assert_fails(dtf_get_status(node, STATUS_OF("worker:1", .timeout_ms = 20), &status, &error),
                 DTF_DEADLINE_EXCEEDED, "get the status of worker:1");
    assert_null(status);

    unsigned posts = 0;
    dtf_executor executor = {run_at_once, &posts};
    struct outcome cancelled = {0}, answered = {0};
    assert_fails(dtf_get_status_async(node, STATUS_OF("worker:2", .executor = &executor), on_status,
                                      &answered, NULL, &error),
                 DTF_INVALID_ARGUMENT, "worker:2");
    assert_ok(dtf_get_status_async(node, STATUS_OF("worker:1", .executor = NULL), on_status, &cancelled,
                                   &cancelled.operation, &error));
    assert_ok(dtf_get_status_async(node, STATUS_OF("worker:1", .executor = &executor), on_status, &answered,
                                   NULL, &error));
    dtf_cancel(node, cancelled.operation);
    assert_fails(await(&cancelled, &error), DTF_CANCELLED, "cancelled");
    dtf_node *late = team_node(2, 1, NULL);
    assert_ok(await(&answered, &error));
    assert_int_equal(posts, 1);
    dtf_node_destroy(node);
    dtf_node_destroy(late);
}

static dtf_code publish_until_killed(unsigned index, dtf_error *error)
{
    dtf_node *node = team_node(2, index, NULL);
    dtf_code code = dtf_publish(node, "w", small_tensor(), error);
    team_report_ready();
    if (code == DTF_OK)
        dtf_node_join(node);
    return code;
}

/* A receive may be the first to find that the connection to an earlier process is dead. */
static dtf_code fetch(dtf_node *node, const char *from, uint64_t incarnation, dtf_error *error)
{
    const dtf_recv_args *args =
        FROM(from, .name = "w", .incarnation = incarnation, .wait_for_peer = true, .timeout_ms = PATIENCE_MS);
    char buffer[4];
    dtf_code code = dtf_recv_buf(node, args, buffer, sizeof buffer, error);
    return code == DTF_UNAVAILABLE ? dtf_recv_buf(node, args, buffer, sizeof buffer, error) : code;
}

static void a_restart_changes_the_incarnation_and_the_old_one_is_refused(void **state)
{
    (void)state;
    struct child child = team_spawn("publish", 1);
    dtf_node *node = team_node(2, 0, NULL);
    team_await_ready(&child);
    uint64_t first = incarnation_of(node, "worker:1");
    assert_ok(fetch(node, "worker:1", first, &error));
    team_reap(&child, SIGKILL);

    child = team_spawn("publish", 1);
    team_await_ready(&child);
    assert_fails(fetch(node, "worker:1", first, &error), DTF_ABORTED, "probably restarted");
    assert_fails(fetch(node, "worker:0", first, &error), DTF_ABORTED, "probably restarted");
    uint64_t second = incarnation_of(node, "worker:1");
    assert_int_not_equal(first, second);
    assert_ok(fetch(node, "worker:1", second, &error));
    dtf_node_destroy(node);
    team_reap(&child, SIGKILL);
}

/* In a child, as the environment can't be changed once gRPC has threads. The receive asks for the opposite.
 */
static dtf_code receive_under_grpc_fail_fast(unsigned fail_fast, dtf_error *error)
{
    setenv("GRPC_FAIL_FAST", fail_fast ? "true" : "false", 1);
    dtf_node *node = team_node(2, 0, NULL);
    const dtf_recv_args *args = FROM("worker:1", .name = "x", .wait_for_peer = fail_fast,
                                     .timeout_ms = fail_fast ? PATIENCE_MS / 2 : 300);
    dtf_code code = dtf_recv_buf(node, args, NULL, 0, error);
    dtf_node_destroy(node);
    return code == (fail_fast ? DTF_UNAVAILABLE : DTF_DEADLINE_EXCEEDED) ? DTF_OK : DTF_INTERNAL;
}

static void grpc_fail_fast_overrides_wait_for_peer(void **state)
{
    (void)state;
    for (unsigned fail_fast = 0; fail_fast < 2; fail_fast++) {
        struct child child = team_spawn("receive", fail_fast);
        assert_int_equal(team_reap(&child, 0), 0);
    }
}

int main(int argc, char **argv)
{
    static const struct role roles[] = {{"publish", publish_until_killed},
                                        {"receive", receive_under_grpc_fail_fast}};
    team_main(argc, argv, roles, COUNT_OF(roles));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_status_lists_the_device_and_outlives_the_node, pair_setup,
                                        pair_teardown),
        cmocka_unit_test(the_status_waits_for_a_task_unless_told_not_to),
        team_test(a_restart_changes_the_incarnation_and_the_old_one_is_refused),
        team_test(grpc_fail_fast_overrides_wait_for_peer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
