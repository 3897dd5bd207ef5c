/* A tensor whose offsets don't fit 32 bits, on the transport that the argument names. On Soft-RoCE it takes
 * minutes, so it is run by hand: scripts/with-rdma build/tests/bin/test_faults_huge rdma */
#include "base/clock.h"
#include "tests/faults/puppet.h"

static void five_gib_move(void **state)
{
    (void)state;
    struct puppet *sender = puppet_with(0), *receiver = puppet_with(1);
    assert_ok(puppet_do(sender, "send 1 %zu", 5 * GIB));
    uint64_t began = clock_now();
    assert_ok(puppet_do(receiver, "receive 0 %zu", 5 * GIB));
    print_message("in %.1f s\n", (double)(clock_now() - began) / NS_PER_S);
    const char *stats = puppet_ask(receiver, "stats");
    assert_contains(stats, "\"bytes_received\": 5368709120,");
    assert_contains(stats, "\"grpc_payload_bytes\": 0,");
}

int main(int argc, char **argv)
{
    puppet_main(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test_teardown(five_gib_move, puppets_kill)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
