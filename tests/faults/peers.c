/* Peers that die, freeze, restart or dawdle, on the transport that the argument names. */
#include "base/clock.h"
#include "tests/faults/puppet.h"
#include "tests/faults/usage.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define TIMEOUT_MS 3000
#define NOTICED_WITHIN_MS (3 * TIMEOUT_MS) /* Room for a loaded machine, yet below the default. */
#define READY "300000"                     /* A tensor that is published. */
#define LATE "200000"

static const char *device; /* How worker:0's messages name its end. */

static struct puppet *publisher(unsigned index, unsigned timeout_ms)
{
    struct puppet *puppet = puppet_with(index, timeout_ms);
    assert_ok(puppet_do(puppet, "publish " READY));
    return puppet;
}

static void assert_noticed(const struct puppet *waiter, const char *fault, const char *cause)
{
    uint64_t began = clock_now();
    assert_true(puppet_replies_within(waiter, NOTICED_WITHIN_MS));
    dtf_error error;
    assert_int_equal(puppet_reply(waiter, &error), DTF_UNAVAILABLE);
    print_message("%s, after %.2f s: %s\n", fault, (double)(clock_now() - began) / NS_PER_S, error.message);
    assert_contains(error.message, "worker:1");
    assert_contains(error.message, device);
    if (!strstr(error.message, "frozen or dead"))
        assert_contains(error.message, cause);
}

static void a_dead_or_frozen_peer_fails_its_receives_and_a_slow_one_does_not(void **state)
{
    (void)state;
    struct puppet *waiter = publisher(0, TIMEOUT_MS);
    struct puppet *victim = publisher(1, TIMEOUT_MS);
    struct puppet *slow = publisher(2, TIMEOUT_MS);
    assert_ok(puppet_do(waiter, "receive 1 " READY));
    /* This one waits through everything that follows. */
    puppet_tell(slow, "receive 0 " LATE);

    puppet_tell(waiter, "receive 1 " LATE);
    assert_false(puppet_replies_within(waiter, TIMEOUT_MS + 500));
    team_signal(victim->pid, SIGSTOP);
    assert_noticed(waiter, "frozen", "frozen");
    assert_ok(puppet_do(waiter, "receive 2 " READY));
    kill(victim->pid, SIGCONT);
    assert_ok(puppet_do(waiter, "receive 1 " READY));

    puppet_tell(waiter, "receive 1 " LATE);
    assert_false(puppet_replies_within(waiter, 200));
    puppet_kill(victim);
    assert_noticed(waiter, "killed", "died");
    assert_ok(puppet_do(waiter, "receive 2 " READY));

    victim = publisher(1, TIMEOUT_MS);
    assert_ok(puppet_do(waiter, "receive 1 " READY));
    assert_ok(puppet_do(victim, "receive 0 " READY));

    assert_false(puppet_replies_within(slow, 0));
    assert_ok(puppet_do(waiter, "send 2 " LATE));
    assert_ok(puppet_reply(slow, &error));
    assert_contains(puppet_ask(slow, "stats"), "\"reconnects\": 0");
}

static void a_peer_that_restarts_is_reached_whichever_end_had_connected(void **state)
{
    (void)state;
    struct puppet *ends[2] = {publisher(0, 0), publisher(1, 0)};
    for (unsigned caller = 0; caller < 2; caller++) {
        assert_ok(puppet_do(ends[caller], "receive %u " READY, 1 - caller));
        puppet_kill(ends[1]);
        ends[1] = publisher(1, 0);
    }
    /* A receive that goes out before the old session has been found dead fails with it. */
    uint64_t began = clock_now();
    dtf_error first;
    puppet_tell(ends[0], "receive 1 " READY);
    if (puppet_reply(ends[0], &first) != DTF_OK) {
        assert_int_equal(first.code, DTF_UNAVAILABLE);
        assert_ok(puppet_do(ends[0], "receive 1 " READY));
    }
    print_message("restarted, reached after %.2f s %s\n", (double)(clock_now() - began) / NS_PER_S,
                  first.message);
}

static void a_slow_receiver_holds_the_sender_back_in_bounded_memory(void **state)
{
    (void)state;
    enum {
        SENDS = 256,
        TAKEN = 4,
        MOST_GROWTH_KIB = 64 * 1024
    };
    struct puppet *ends[2] = {publisher(0, 0), puppet_with(1)};
    assert_ok(puppet_do(ends[1], "receive 0 " READY));
    uint64_t before[2] = {usage_status(ends[0]->pid, "VmRSS:"), usage_status(ends[1]->pid, "VmRSS:")};
    for (unsigned i = 0; i < SENDS; i++)
        assert_ok(puppet_do(ends[0], "send 1 %zu", 2 * MIB));
    for (unsigned taken = 1; taken <= TAKEN; taken++) {
        assert_ok(puppet_do(ends[1], "receive 0 %zu", 2 * MIB));
        assert_eventually(strtoul(puppet_ask(ends[0], "sent"), NULL, 10) >= taken);
        /* Shows that no further send ends. */
        sleep_ms(100);
        assert_int_equal(strtoul(puppet_ask(ends[0], "sent"), NULL, 10), taken);
    }
    for (size_t i = 0; i < 2; i++)
        assert_in_range(usage_status(ends[i]->pid, "VmRSS:"), 1, before[i] + MOST_GROWTH_KIB);
}

int main(int argc, char **argv)
{
    puppet_main(argc, argv);
    device = argc > 1 && strcmp(argv[1], "rdma") == 0 ? getenv("DTF_TEST_DEVICE_A") : "over shm";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_dead_or_frozen_peer_fails_its_receives_and_a_slow_one_does_not,
                                  puppets_kill),
        cmocka_unit_test_teardown(a_peer_that_restarts_is_reached_whichever_end_had_connected, puppets_kill),
        cmocka_unit_test_teardown(a_slow_receiver_holds_the_sender_back_in_bounded_memory, puppets_kill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
