/* Two rails between two ends, on Soft-RoCE. */
#include "tests/plugin/guest.h"

#define A GUEST_RAILS_A
#define B GUEST_RAILS_B
#define SLOW "netem rate 40mbit limit 10000"
#define SHAPE "tc qdisc add dev rail0b root " SLOW " && tc qdisc add dev rail1b root " SLOW
#define PACKET 4096

static dtf_rail_counters rail_of(struct session *session, uint32_t rail)
{
    dtf_rail_counters counters = {.struct_size = sizeof counters};
    assert_true(ops->rail_counters(session->peer, rail, &counters));
    return counters;
}

/* By the kernel's count, each rail carries at least a quarter. */
static void expect_striping(struct pair *pair, enum order_source source, size_t size)
{
    uint64_t first = device_counter("rxe0", "rcvd_pkts");
    uint64_t second = device_counter("rxe2", "rcvd_pkts");
    struct fetch fetch = {.order = {.size = size, .offset = 3, .source = source},
                          .expect_in = source == FROM_PLAIN ? pair->a.plain : pair->a.registered};
    fetch_start(&pair->ab, &fetch);
    fetch_check(&fetch);
    assert_true(device_counter("rxe0", "rcvd_pkts") - first >= size / 4 / PACKET);
    assert_true(device_counter("rxe2", "rcvd_pkts") - second >= size / 4 / PACKET);
}

static struct pair *open_shaped_rails(void **state, const char *a_options, const char *b_options)
{
    shell(SHAPE);
    struct pair *pair = pair_open(state, a_options, b_options);
    guest_widen(pair);
    return pair;
}

static void a_large_payload_is_striped(void **state)
{
    struct pair *pair = open_shaped_rails(state, A, B);
    expect_striping(pair, FROM_REGISTERED, 4 * MIB);
    expect_striping(pair, FROM_PLAIN, 4 * MIB);
    expect_striping(pair, FROM_REGISTERED, 512 * KIB);
    assert_string_equal(rail_of(&pair->ab, 1).name, "rxe2:1");
    assert_true(rail_of(&pair->ab, 1).in_use && rail_of(&pair->ab, 1).bytes_received >= 2 * MIB);
    assert_false(ops->rail_counters(pair->ab.peer, 2, &(dtf_rail_counters){0}));
}

static void ports_pair_by_what_they_reach_and_not_by_their_order(void **state)
{
    struct pair *pair = open_shaped_rails(state, A " queue_pairs=1", B " address=198.51.100.2");
    assert_contains(pair->ab.path, "192.0.2.1 to 192.0.2.2");
    expect_striping(pair, FROM_REGISTERED, 4 * MIB);
}

static void several_rails_are_the_default_and_one_is_an_option(void **state)
{
    open_shaped_rails(state, "devices=", "devices=");
    guest_teardown(state);
    struct pair *pair = pair_open(state, A, B " rails=1");
    fetch_simply(&pair->ab, 2 * MIB);
    fetch_simply(&pair->ab, 8 * MIB);
    assert_null(strstr(pair->ab.path, "also"));
}

/* The host carries no offer meanwhile, as if its own network were the rail that fails. */
static void lose_and_regain(void **state, const char *a_options, const char *fault, const char *repair)
{
    struct pair *pair = open_shaped_rails(state, a_options, B " retry_count=7");
    rig_lock();
    pair->ab.cut_off = true;
    rig_unlock();
    struct fetch fetch = {.order = {.size = 18 * MIB, .offset = 5}, .expect_in = pair->a.registered};
    fetch_start(&pair->ab, &fetch);
    wait_for_bytes_sent(&pair->ba, 11 * MIB);
    shell(fault);
    fetch_check(&fetch);
    wait_until(pair->b.delivered == 2 && !strstr(pair->ab.path, "also"));
    assert_int_equal(pair->b.requested, 2);
    assert_int_equal(rail_of(&pair->ab, 0).in_use + rail_of(&pair->ab, 1).in_use, 1);
    shell(repair);
    wait_until(strstr(pair->ab.path, "also"));
    expect_striping(pair, FROM_REGISTERED, 4 * MIB);
}

static void the_first_rail_goes_down_and_returns(void **state)
{
    lose_and_regain(state, A, "ip link set rail0a down", "ip link set rail0a up");
}

/* With retry_count 7 Soft-RoCE never gives up, so only the queue pair's silence tells. */
static void the_second_rail_drops_everything_in_silence_and_returns(void **state)
{
    lose_and_regain(state, A " retry_count=7 peer_timeout_ms=4000",
                    "tc qdisc change dev rail1b root netem loss 100%",
                    "tc qdisc change dev rail1b root " SLOW);
}

static void a_rail_that_reaches_no_one_is_left_out_until_it_does(void **state)
{
    shell("tc qdisc add dev rail1b root netem loss 100% && ip neigh flush dev rail1a");
    struct pair *pair = pair_open(state, A, B);
    fetch_simply(&pair->ab, 2 * MIB);
    shell_until("! tc -s qdisc show dev rail1b | grep -q 'dropped 0,'");
    assert_null(strstr(pair->ab.path, "also"));
    shell("tc qdisc change dev rail1b root netem limit 10000");
    wait_until(strstr(pair->ab.path, "also"));
    fetch_simply(&pair->ab, 2 * MIB);
}

static void a_first_device_that_is_down_is_passed_over_and_joins_once_it_is_up(void **state)
{
    shell("ip link set rail0a down");
    shell_until("grep -q DOWN /sys/class/infiniband/rxe0/ports/1/state");
    struct pair *pair = pair_open(state, A, B);
    assert_contains(pair->ab.path, "rxe2 port 1");
    assert_contains(pair->ab.path, "198.51.100.1 to 198.51.100.2");
    fetch_simply(&pair->ab, 2 * MIB);
    shell(SHAPE " && ip link set rail0a up");
    guest_widen(pair);
    /* Memory that was registered before reaches the new rail too. */
    poll_until(end_counters(&pair->a).registered_bytes >= 4 * RIG_MEMORY &&
               end_counters(&pair->b).registered_bytes >= 4 * RIG_MEMORY);
    expect_striping(pair, FROM_REGISTERED, 4 * MIB);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        guest_test(a_large_payload_is_striped),
        guest_test(ports_pair_by_what_they_reach_and_not_by_their_order),
        guest_test(several_rails_are_the_default_and_one_is_an_option),
        guest_test(the_first_rail_goes_down_and_returns),
        guest_test(the_second_rail_drops_everything_in_silence_and_returns),
        guest_test(a_rail_that_reaches_no_one_is_left_out_until_it_does),
        guest_test(a_first_device_that_is_down_is_passed_over_and_joins_once_it_is_up),
    };
    return guest_begin(argc, argv, 2) ? cmocka_run_group_tests(tests, NULL, NULL) : TEST_SKIPPED;
}
