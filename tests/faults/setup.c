/* Getting connected on Soft-RoCE: under low limits, over a broken fabric, and from both ends at once. */
#include "base/clock.h"
#include "tests/faults/links.h"
#include "tests/faults/puppet.h"

#include <signal.h>
#include <stdio.h>

#define TIMEOUT_MS 3000
#define READY "300000"
#define ON_RDMA "\"transport\": \"rdma\""

static double seconds_since(uint64_t began)
{
    return (double)(clock_now() - began) / NS_PER_S;
}

static void a_gib_moves_under_a_lock_limit_of_8_mib(void **state)
{
    (void)state;
    struct puppet *sender = puppet_with(0, .lock_kib = 8192), *receiver = puppet_with(1, .lock_kib = 8192);
    assert_ok(puppet_do(sender, "send 1 %zu", GIB));
    uint64_t began = clock_now();
    assert_ok(puppet_do(receiver, "receive 0 %zu", GIB));
    print_message("in %.1f s\n", seconds_since(began));
    const char *stats = puppet_ask(receiver, "stats");
    assert_contains(stats, ON_RDMA);
    assert_contains(stats, "\"grpc_payload_bytes\": 0,");
}

static void a_lock_limit_of_64_kib_is_named_with_its_remedy(void **state)
{
    (void)state;
    dtf_error error;
    assert_int_not_equal(puppet_reply(puppet_spawn((struct puppet_spec){.lock_kib = 64}), &error), DTF_OK);
    print_message("%s\n", error.message);
    assert_contains(error.message, "rxe0");
    assert_contains(error.message, "locked-memory limit is 64 KiB; raise it with `ulimit -l unlimited`");
}

static void break_and_mend(void (*set_broken)(bool), const char *cause)
{
    struct puppet *server = puppet_with(1, TIMEOUT_MS, .fallback = true);
    struct puppet *lenient = puppet_with(0, TIMEOUT_MS, .fallback = true),
                  *strict = puppet_with(2, TIMEOUT_MS);
    assert_ok(puppet_do(server, "publish " READY));
    set_broken(true);
    uint64_t began = clock_now();
    puppet_tell(lenient, "receive 1 " READY);
    puppet_tell(strict, "receive 1 " READY);
    dtf_error refusal;
    assert_int_equal(puppet_reply(strict, &refusal), DTF_FAILED_PRECONDITION);
    print_message("after %.2f s: %s\n", seconds_since(began), refusal.message);
    assert_contains(refusal.message, "worker:1");
    assert_contains(refusal.message, "rxe0");
    assert_contains(refusal.message, cause);
    assert_ok(puppet_reply(lenient, &error));
    assert_contains(puppet_ask(lenient, "stats"), "\"fallback_reason\"");

    set_broken(false);
    began = clock_now();
    assert_eventually(strstr(puppet_ask(lenient, "stats"), ON_RDMA));
    print_message("back on RDMA after %.2f s\n", seconds_since(began));
    assert_ok(puppet_do(lenient, "receive 1 " READY));
    assert_contains(puppet_ask(lenient, "stats"), "\"grpc_payload_bytes\": " READY ",");
    assert_ok(puppet_do(strict, "receive 1 " READY));
}

static void set_dropping(bool broken)
{
    link_impair(0, broken ? "loss 100%" : "");
}

static void set_down(bool broken)
{
    link_set_up(0, !broken);
}

static void a_fabric_that_drops_rdma_is_found_at_set_up_and_used_once_it_works(void **state)
{
    (void)state;
    break_and_mend(set_dropping, "fabric");
}

static void a_link_that_is_down_at_set_up_is_used_once_it_is_up(void **state)
{
    (void)state;
    break_and_mend(set_down, "is down");
}

static void nodes_that_connect_at_once_end_with_one_session(void **state)
{
    (void)state;
    struct puppet *ends[2] = {puppet_with(0), puppet_with(1)};
    for (unsigned i = 0; i < 2; i++) {
        assert_ok(puppet_do(ends[i], "publish " READY));
        team_signal(ends[i]->pid, SIGSTOP);
        puppet_tell(ends[i], "receive %u " READY, 1 - i);
    }
    for (unsigned i = 0; i < 2; i++)
        kill(ends[i]->pid, SIGCONT);
    for (unsigned i = 0; i < 2; i++)
        assert_ok(puppet_reply(ends[i], &error));
    eventually(links_count_queue_pairs() == 2 * PAIRS_IN_A_SESSION);
    assert_int_equal(links_count_queue_pairs(), 2 * PAIRS_IN_A_SESSION);
    for (unsigned i = 0; i < 2; i++) {
        assert_ok(puppet_do(ends[i], "receive %u " READY, 1 - i));
        assert_contains(puppet_ask(ends[i], "stats"), "\"reconnects\": 0");
    }
}

static int mend_all(void **state)
{
    set_dropping(false);
    set_down(false);
    return puppets_kill(state);
}

int main(int argc, char **argv)
{
    puppet_main(argc, argv);
    links_take(1);
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(nodes_that_connect_at_once_end_with_one_session, puppets_kill),
        cmocka_unit_test_teardown(a_lock_limit_of_64_kib_is_named_with_its_remedy, puppets_kill),
        cmocka_unit_test_teardown(a_fabric_that_drops_rdma_is_found_at_set_up_and_used_once_it_works,
                                  mend_all),
        cmocka_unit_test_teardown(a_link_that_is_down_at_set_up_is_used_once_it_is_up, mend_all),
        cmocka_unit_test_teardown(a_gib_moves_under_a_lock_limit_of_8_mib, puppets_kill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
