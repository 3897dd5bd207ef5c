/* What the RDMA plugin costs a real card, as the shim counts it. Both ends are in this process, on two rails.
 */
#include "tests/card/card.h"
#include "tests/plugin/guest.h"
#include "verbs/completion_queues.h"

#include <stdlib.h>

#define PAIRS 2 /* Of a peer, on one rail. */

static struct session dialled[256];
static struct session accepted[COUNT_OF(dialled)];
static size_t peer_count;

static int teardown(void **state)
{
    for (size_t i = 0; i < COUNT_OF(dialled); i++) {
        session_start_closing(&dialled[i]);
        session_start_closing(&accepted[i]);
    }
    guest_teardown(state);
    memset(dialled, 0, sizeof dialled);
    memset(accepted, 0, sizeof accepted);
    guest_limit_locked_memory(0);
    card.traits = card.full_devices = 0;
    return 0;
}

/* Under the rig's lock. */
static bool all_are_on(const char *subnet)
{
    for (size_t i = 0; i < peer_count; i++) {
        if (dialled[i].down.code)
            return true;
        if (!strstr(accepted[i].path, subnet) || !strstr(dialled[i].path, subnet))
            return false;
    }
    return true;
}

static void expect_all_on(const char *subnet)
{
    wait_until(all_are_on(subnet));
    for (size_t i = 0; i < peer_count; i++) {
        assert_string_equal(dialled[i].down.message, "");
        fetch_simply(&dialled[i], 4);
    }
}

static double cpu_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / NS_PER_S;
}

/* Returns the locked memory that each end holds for each. */
static uint64_t dial_at_once(void **state, size_t count)
{
    card.traits = CARD_CONNECTX;
    struct pair *pair = pair_create(state, GUEST_RAILS_A, GUEST_RAILS_B);
    uint64_t pinned = memory_pinned();
    peer_count = count;
    for (size_t i = 0; i < count; i++)
        session_start(&dialled[i], &pair->a, &accepted[i], &pair->b);
    expect_all_on("192.0.2.");
    return (memory_pinned() - pinned) / 2 / count;
}

static void
many_peers_dial_at_once_and_hold_one_rail_and_cost_no_command_while_the_other_is_down(void **state)
{
    uint64_t each = dial_at_once(state, COUNT_OF(dialled));
    print_message("%u KiB are locked for each peer\n", (unsigned)(each / KIB));
    assert_in_range(each, 460 * KIB, 480 * KIB);
    assert_int_equal(card.live_pairs[1], PAIRS * COUNT_OF(dialled));
    assert_int_equal(card.live_pairs[3], 0);

    unsigned created = card.created_pairs[1] + card.created_pairs[3];
    shell("ip link set rail1a down && sleep 2");
    double cpu = cpu_seconds();
    /* To show that nothing happens, for two rounds of pings. */
    rig_sleep_ms(4500);
    print_message("idle, both ends together take %.1f%% of a core\n", 100 * (cpu_seconds() - cpu) / 4.5);
    assert_int_equal(card.created_pairs[1] + card.created_pairs[3], created);
}

static void many_peers_leave_a_rail_that_goes_down_at_once(void **state)
{
    dial_at_once(state, 24);
    shell("ip link set rail0a down");
    expect_all_on("198.51.100.");
    poll_until(card.live_pairs[1] == 0 && card.live_pairs[3] == PAIRS * peer_count);
}

static void a_lost_rail_is_probed_alone_and_only_once_its_port_is_active(void **state)
{
    card.traits = CARD_CONNECTX;
    struct pair *pair = pair_open(state, GUEST_RAILS_A, GUEST_RAILS_B);
    guest_widen(pair);
    shell("ip link set rail1b down");
    wait_until(!strstr(pair->ab.path, "also"));
    poll_until(card.live_pairs[2] + card.live_pairs[3] == 0);
    unsigned first_rail = card.created_pairs[0];
    unsigned second_rail = card.created_pairs[2];
    /* To show that nothing happens. */
    rig_sleep_ms(2000);
    assert_int_equal(card.created_pairs[2], second_rail);
    uint64_t reconnects = session_counters(&pair->ab).reconnects;
    shell("ip link set rail1b up");
    wait_until(strstr(pair->ab.path, "also"));
    assert_int_equal(card.created_pairs[0], first_rail);
    assert_int_equal(session_counters(&pair->ab).reconnects, reconnects);
}

static void unregistered_memory_is_registered_once_in_large_pieces_and_never_copied(void **state)
{
    card.traits = CARD_CONNECTX;
    struct pair *pair = pair_open(state, GUEST_RAILS_A, GUEST_RAILS_B);
    guest_widen(pair);
    uint64_t before[4];
    for (unsigned device = 0; device < COUNT_OF(before); device++)
        before[device] = card.registered_bytes[device];
    uint64_t registrations = end_counters(&pair->a).registrations + end_counters(&pair->b).registrations;
    struct fetch fetch = {.order = {.size = 16 * MIB, .source = FROM_PLAIN}, .expect_in = pair->a.plain};
    fetch_start(&pair->ab, &fetch);
    fetch_check(&fetch);
    for (unsigned device = 0; device < COUNT_OF(before); device++)
        assert_int_equal(card.registered_bytes[device] - before[device], 8 * MIB);
    assert_int_equal(end_counters(&pair->a).registrations + end_counters(&pair->b).registrations,
                     registrations + 16);
    assert_int_equal(session_counters(&pair->ab).copied_bytes + session_counters(&pair->ba).copied_bytes, 0);
}

static void every_rail_and_reconnection_has_a_tenants_partition_and_address(void **state)
{
    card.traits = CARD_FOREIGN_GIDS | CARD_PARTITIONED;
    struct pair *pair = pair_open(state, GUEST_RAILS_A " address=", GUEST_RAILS_B " address=");
    assert_contains(pair->ab.path, "192.0.2.1 to 192.0.2.2, partition 0x0005");
    assert_int_equal(pair->ab.offers, 1);
    guest_widen(pair);
    shell("ip link set rail0a down");
    wait_until(strstr(pair->ab.path, "198.51.100.1 to 198.51.100.2, partition 0x0005"));
    fetch_simply(&pair->ab, MIB);
}

static void a_cards_queues_count_against_the_limit_so_that_a_new_peer_still_fits(void **state)
{
    card.traits = CARD_PINS_QUEUES;
    guest_limit_locked_memory(8 * MIB);
    struct pair *pair = pair_open(state, "", "");
    session_connect(&dialled[0], &pair->a, &accepted[0], &pair->b);
    size_t regions = 0;
    while (end_register(&pair->a, pair->a.plain + regions * 64 * KIB, 64 * KIB, DTF_ACCESS_SEND, NULL) ==
           DTF_OK)
        regions++;
    assert_in_range(memory_pinned(), 6 * MIB - 64 * KIB, 6 * MIB);
    session_connect(&dialled[1], &pair->a, &accepted[1], &pair->b);
    assert_string_equal(dialled[1].down.message, "");
    fetch_simply(&dialled[1], 3 * MIB);
}

static void no_fetch_ends_while_its_queue_pair_resists_being_destroyed(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    struct fetch fetch = {.order = {.size = MIB, .hold = true}, .expect_in = pair->a.registered};
    fetch_start(&pair->ab, &fetch);
    wait_until(pair->b.held_count == 1);
    card.failing_destroys = 6;
    session_start_closing(&pair->ab);
    assert_int_equal(fetch_wait(&fetch), DTF_ABORTED);
    assert_int_equal(card.live_pairs[0], 0);
    poll_until(card.failing_destroys == 0);
}

static void a_card_that_makes_no_queue_pair_is_passed_over_at_either_end(void **state)
{
    for (unsigned device = 0; device < 2; device++) {
        card.full_devices = 1U << device;
        struct pair *pair = pair_open(state, GUEST_RAILS_A, GUEST_RAILS_B);
        assert_contains(pair->ab.path, "198.51.100.1 to 198.51.100.2");
        fetch_simply(&pair->ab, 4);
        if (device == 0)
            teardown(state);
    }
}

static unsigned polls_in_a_turn(struct completion_queues *queues, unsigned count)
{
    struct {
        struct cq_member member;
        struct completion_queue *queue;
        struct ibv_qp *qp;
    } *members = rig_alloc(count * sizeof *members);
    for (unsigned i = 0; i < count; i++) {
        struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_RC,
                                          .cap = {.max_send_wr = 4, .max_send_sge = 1}};
        members[i].member.receives = 1;
        assert_int_equal(completion_queues_join(queues, &members[i].member, &wanted, &members[i].queue,
                                                &members[i].qp, NULL),
                         DTF_OK);
        completion_queue_attach(members[i].queue, &members[i].member, members[i].qp);
    }
    /* As the loop does before it sleeps. */
    completion_queues_arm(queues);
    unsigned polls = 0;
    for (int turn = 0; turn < 2; turn++) {
        polls = card.polls;
        completion_queue_expect(members[0].queue);
        completion_queues_poll(queues);
    }
    polls = card.polls - polls;
    for (unsigned i = count; i-- > 0;) {
        completion_queue_detach(members[i].queue, &members[i].member);
        ibv_destroy_qp(members[i].qp);
        completion_queue_leave(members[i].queue, &members[i].member, false);
    }
    free(members);
    return polls;
}

static void a_turn_polls_the_busy_queue_and_one_more_however_many_are_idle(void **state)
{
    (void)state;
    static struct port ports[PORTS_MAX];
    unsigned count;
    assert_int_equal(
        ports_open(&(struct port_options){.devices = "rxe0", PORT_OPTIONS_OPEN}, ports, &count, NULL),
        DTF_OK);
    struct registry registry = {.port = ports};
    for (int shares = 0; shares < 2; shares++) {
        struct completion_queues *queues;
        assert_int_equal(
            completion_queues_create(&registry, (struct cq_sizes){4, 1, KIB, shares}, &queues, NULL), DTF_OK);
        assert_int_equal(polls_in_a_turn(queues, 1), 1);
        assert_int_equal(polls_in_a_turn(queues, shares ? 1000 : 100), 2);
        completion_queues_destroy(queues);
    }
    port_close(ports);
}

#define card_test(function) cmocka_unit_test_teardown(function, teardown)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        card_test(a_turn_polls_the_busy_queue_and_one_more_however_many_are_idle),
        card_test(unregistered_memory_is_registered_once_in_large_pieces_and_never_copied),
        card_test(a_cards_queues_count_against_the_limit_so_that_a_new_peer_still_fits),
        card_test(no_fetch_ends_while_its_queue_pair_resists_being_destroyed),
        card_test(a_card_that_makes_no_queue_pair_is_passed_over_at_either_end),
        card_test(every_rail_and_reconnection_has_a_tenants_partition_and_address),
        card_test(a_lost_rail_is_probed_alone_and_only_once_its_port_is_active),
        card_test(many_peers_leave_a_rail_that_goes_down_at_once),
        card_test(many_peers_dial_at_once_and_hold_one_rail_and_cost_no_command_while_the_other_is_down),
    };
    return guest_begin(argc, argv, 2) ? cmocka_run_group_tests(tests, NULL, NULL) : TEST_SKIPPED;
}
