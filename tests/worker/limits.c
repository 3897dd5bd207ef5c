/* The limits of docs/c-api.md that are counts. None depends on the transport, and gRPC is the slowest. */
#include "tests/control/team.h"
#include "tests/worker/exchange.h"
#include "tests/worker/tally.h"

#include <stdio.h>

enum {
    PENDING = 262144,
    WAITING = 250000,
    SESSIONS = 16384,
    SESSION_STEPS = 65536,
    ABORTED_STEPS = 16384,
    CREATORS = 8
};

static const dtf_error enough = {DTF_ABORTED, "enough"};
static dtf_node *first, *second;
static struct tally aborted;

static int start_team(void **state)
{
    (void)state;
    first = team_node(2, 0, NULL);
    second = team_node(2, 1, NULL);
    aborted = (struct tally){.expected = DTF_ABORTED};
    return 0;
}

static int destroy_team(void **state)
{
    (void)state;
    dtf_node_destroy(first);
    dtf_node_destroy(second);
    return 0;
}

static dtf_code start_waiting(const char *from, int64_t step, const char *session, dtf_error *error)
{
    return dtf_recv_buf_async(first, FROM(from, .step = step, .name = "x", .worker_session = session), NULL,
                              0, on_counted, &aborted, NULL, error);
}

static void waiting_requests_and_pending_receives_are_bounded(void **state)
{
    (void)state;
    for (unsigned i = 0; i < WAITING; i++)
        assert_ok(start_waiting("worker:0", 1, NULL, &error));
    /* The node's own receives are taken in order, so after this one the others all wait. */
    for (unsigned i = 0; i < 2; i++)
        assert_fails(dtf_recv_buf(i == 0 ? first : second,
                                  FROM("worker:0", .name = "y", .timeout_ms = PATIENCE_MS), NULL, 0, &error),
                     DTF_RESOURCE_EXHAUSTED, "250000 requests wait");
    for (unsigned i = WAITING; i < PENDING; i++)
        assert_ok(start_waiting("worker:1", 1, NULL, &error));
    assert_fails(start_waiting("worker:1", 1, NULL, &error), DTF_RESOURCE_EXHAUSTED,
                 "262144 receives are pending");
    check_serving(first, second, 2);
    assert_ok(dtf_abort_step(second, STEP(1), &enough, &error));
    await_tally(&aborted, PENDING);
    check_serving(second, first, 2);
}

static void pending_sends_are_bounded(void **state)
{
    (void)state;
    const dtf_send_args *args = TO("worker:1", .step = 1, .name = "x");
    for (unsigned i = 0; i < PENDING; i++)
        assert_ok(dtf_send_async(first, args, small_tensor(), on_counted, &aborted, NULL, &error));
    assert_fails(dtf_send(first, args, small_tensor(), &error), DTF_RESOURCE_EXHAUSTED,
                 "262144 pending sends");
    check_serving(second, first, 2);
    assert_ok(dtf_cleanup_step(second, STEP(1), &error));
    await_tally(&aborted, PENDING);
    check_serving(first, second, 1);
}

static dtf_code create_sessions(unsigned index, void *context, dtf_error *error)
{
    (void)context;
    dtf_code code = DTF_OK;
    for (unsigned i = index; i < SESSIONS && code == DTF_OK; i += CREATORS) {
        char handle[16];
        snprintf(handle, sizeof handle, "%u", i);
        code = dtf_create_worker_session(second, "worker:0", handle, PATIENCE_MS, error);
    }
    return code;
}

static void sessions_and_their_handles_are_bounded(void **state)
{
    (void)state;
    char handle[DTF_MAX_SESSION_HANDLE + 2] = "";
    assert_fails(dtf_create_worker_session(second, "worker:0", handle, 0, &error), DTF_INVALID_ARGUMENT,
                 "empty");
    memset(handle, 'h', DTF_MAX_SESSION_HANDLE + 1);
    assert_fails(dtf_create_worker_session(second, "worker:0", handle, 0, &error), DTF_INVALID_ARGUMENT,
                 "longer than 1024");
    handle[DTF_MAX_SESSION_HANDLE] = '\0';

    team_run(CREATORS, create_sessions, NULL);
    assert_fails(dtf_create_worker_session(second, "worker:0", handle, 0, &error), DTF_RESOURCE_EXHAUSTED,
                 "16384 worker sessions");
    assert_ok(dtf_create_worker_session(second, "worker:0", "7", 0, &error));
    check_serving(first, second, 1);
    assert_ok(dtf_delete_worker_session(second, "worker:0", "7", 0, &error));
    assert_ok(dtf_create_worker_session(second, "worker:0", handle, 0, &error));
}

static void the_steps_of_sessions_are_bounded_and_old_aborts_are_forgotten(void **state)
{
    (void)state;
    assert_ok(dtf_create_worker_session(second, "worker:0", "s", 0, &error));
    for (int64_t step = 0; step < SESSION_STEPS; step++)
        assert_ok(start_waiting("worker:0", step, "s", &error));
    assert_fails(start_waiting("worker:0", SESSION_STEPS, "s", &error), DTF_RESOURCE_EXHAUSTED,
                 "65536 steps");
    check_serving(first, second, 0);
    assert_ok(dtf_delete_worker_session(second, "worker:0", "s", 0, &error));
    await_tally(&aborted, SESSION_STEPS);
    assert_fails(start_waiting("worker:0", SESSION_STEPS - ABORTED_STEPS, NULL, &error), DTF_ABORTED,
                 "deleted");
    check_serving(first, second, SESSION_STEPS - ABORTED_STEPS - 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_team, destroy_team)

int main(int argc, char **argv)
{
    team_main(argc, argv, NULL, 0);
    const struct CMUnitTest tests[] = {
        TEST(waiting_requests_and_pending_receives_are_bounded),
        TEST(pending_sends_are_bounded),
        TEST(sessions_and_their_handles_are_bounded),
        TEST(the_steps_of_sessions_are_bounded_and_old_aborts_are_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
