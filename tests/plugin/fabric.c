/* The RDMA plugin's choices and options, on the guest's Soft-RoCE devices. */
#include "tests/plugin/guest.h"
#include "verbs/completion_queues.h"

#include <arpa/inet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Floods the session both ways, and checks that the packets crossed between the devices and always found a
 * receive. */
static void exercise(struct pair *pair)
{
    enum {
        COUNT = 400
    };
    uint64_t packets = device_counter("rxe0", "rcvd_pkts");
    uint64_t not_ready = device_counter("rxe0", "rcvd_rnr_err") + device_counter("rxe1", "rcvd_rnr_err");
    struct fetch *fetches = rig_alloc(COUNT * sizeof *fetches);
    for (uint32_t i = 0; i < COUNT; i++) {
        struct session *session = i % 2 ? &pair->ab : &pair->ba;
        uint8_t *memory = (i < 2 ? session->end->plain : session->end->registered) + i * 8 * KIB;
        fetches[i] = (struct fetch){
            .order = {.size = i < 2 ? 3 * MIB + 5 : 1500 + 1000 * (i % 5), .offset = i}, .expect_in = memory};
        fetch_start(session, &fetches[i]);
    }
    for (size_t i = 0; i < COUNT; i++)
        fetch_check(&fetches[i]);
    free(fetches);
    fetch_simply(&pair->ab, 5 * MIB);
    assert_true(device_counter("rxe0", "rcvd_pkts") - packets >= 8 * MIB / 4096);
    assert_int_equal(device_counter("rxe0", "rcvd_rnr_err") + device_counter("rxe1", "rcvd_rnr_err"),
                     not_ready);
}

static void the_port_and_gid_follow_the_nodes_own_address(void **state)
{
    /* librdmacm must be in time though it has to find its neighbour first. */
    shell("ip neigh flush all");
    struct pair *pair = pair_open(state, "devices= rails=1", "devices= rails=1");
    assert_string_equal(pair->ab.path,
                        "rxe0 port 1, RoCE v2 GID 1, 192.0.2.1 to 192.0.2.2, MTU 4096, 2 queue pairs, cm");
    assert_string_equal(pair->ba.path,
                        "rxe1 port 1, RoCE v2 GID 1, 192.0.2.2 to 192.0.2.1, MTU 4096, 2 queue pairs, cm");
    exercise(pair);
}

static void librdmacm_is_optional_and_needs_no_address_of_the_nodes_own(void **state)
{
    struct pair *pair = pair_open(state, "address=127.0.0.1 connect=cm", "connect=direct");
    assert_contains(pair->ab.path, "GID 1, 192.0.2.1 to 192.0.2.2, MTU 4096, 2 queue pairs, cm");
    assert_contains(pair->ba.path, "direct");
    exercise(pair);
}

static void several_queue_pairs_share_the_payload(void **state)
{
    struct pair *pair = pair_open(state, "queue_pairs=4", "");
    assert_contains(pair->ba.path, "4 queue pairs");
    exercise(pair);
}

static void it_works_with_the_smallest_queues_and_no_shared_receives(void **state)
{
    exercise(
        pair_open(state, "queue_depth=16 shared_receives=false", "queue_depth=16 shared_receives=false"));
}

static int open_sniffer(const char *netdev)
{
    int sniffer = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_ll address = {
        .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_IP), .sll_ifindex = (int)if_nametoindex(netdev)};
    assert_int_equal(bind(sniffer, (struct sockaddr *)&address, sizeof address), 0);
    return sniffer;
}

static int traffic_class_from(int sniffer, const char *address)
{
    struct iphdr header;
    while (recv(sniffer, &header, sizeof header, 0) == sizeof header)
        if (header.protocol == IPPROTO_UDP && header.saddr == inet_addr(address))
            return header.tos;
    return -1;
}

static void every_override_is_taken(void **state)
{
    struct pair *pair =
        pair_open(state, "port=1 gid_index=1 pkey=0xffff mtu=2048 service_level=3 traffic_class=104",
                  "pkey_index=0 timeout=18 retry_count=3");
    assert_contains(pair->ab.path, "MTU 2048");
    assert_contains(pair->ba.path, "MTU 2048");
    int sniffer = open_sniffer("rail0b");
    fetch_simply(&pair->ab, 4);
    assert_int_equal(traffic_class_from(sniffer, "192.0.2.1"), 104);
    close(sniffer);
    exercise(pair);
}

#define CM_SETTINGS "/sys/kernel/config/rdma_cm"

static int restore_classes(void **state)
{
    shell("for device in " CM_SETTINGS
          "/*; do echo 0 >$device/ports/1/default_roce_tos && rmdir $device; done");
    return guest_teardown(state);
}

static void expect_class(struct pair *pair, const char *netdev, const char *address, int class)
{
    int sniffer = open_sniffer(netdev);
    fetch_simply(&pair->ba, 2 * MIB);
    assert_int_equal(traffic_class_from(sniffer, address), class);
    close(sniffer);
}

static void each_rail_and_reconnection_runs_in_the_class_that_its_port_is_set_to(void **state)
{
    shell("mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config; cd " CM_SETTINGS
          " && mkdir rxe0 rxe2 && echo 104 >rxe0/ports/1/default_roce_tos && echo 160 "
          ">rxe2/ports/1/default_roce_tos");
    struct pair *pair = pair_open(state, GUEST_RAILS_A " address=", GUEST_RAILS_B);
    guest_widen(pair);
    expect_class(pair, "rail0b", "192.0.2.1", 104);
    expect_class(pair, "rail1b", "198.51.100.1", 160);
    shell("ip link set rail0a down");
    wait_until(strstr(pair->ab.path, "rxe2 port 1"));
    expect_class(pair, "rail1b", "198.51.100.1", 160);
}

static int restore_mtu(void **state)
{
    pair_teardown(state);
    shell("ip link set rail0b mtu 9000");
    return 0;
}

static void the_ends_agree_on_the_smaller_mtu(void **state)
{
    shell("ip link set rail0b mtu 1500");
    struct pair *pair = pair_open(state, "", "");
    assert_contains(pair->ab.path, "MTU 1024");
    assert_contains(pair->ba.path, "MTU 1024");
    fetch_simply(&pair->ab, 100000);
    fetch_simply(&pair->ba, 100000);
}

static void gids_of_different_kinds_are_named(void **state)
{
    struct pair *pair = pair_create(state, "gid_index=0", "gid_index=1");
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    assert_int_equal(pair->ab.down.code, DTF_FAILED_PRECONDITION);
    assert_contains(pair->ab.down.message, "rxe1 port 1 (RoCE v2 GID 192.0.2.2, pkey 0xffff), and at the "
                                           "other end rxe0 port 1 (RoCE v2 GID fe80:");
}

static void unregistered_memory_leaves_no_registration_behind(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    uint64_t before = end_counters(&pair->a).registered_bytes + end_counters(&pair->b).registered_bytes;
    struct fetch fetch = {.order = {.size = 12 * MIB, .source = FROM_PLAIN}, .expect_in = pair->a.plain};
    fetch_start(&pair->ab, &fetch);
    fetch_check(&fetch);
    wait_until(pair->b.delivered == 1);
    poll_until(end_counters(&pair->a).registered_bytes + end_counters(&pair->b).registered_bytes == before);
}

static void slices_flow_both_ways_at_once(void **state)
{
    struct pair *pair = pair_open(state, "unregistered=copy", "unregistered=copy");
    struct fetch there = {.order = {.size = 9 * MIB + 1, .source = FROM_PLAIN}, .expect_in = pair->a.plain};
    struct fetch back = {.order = there.order, .expect_in = pair->b.plain};
    fetch_start(&pair->ab, &there);
    fetch_start(&pair->ba, &back);
    fetch_check(&there);
    fetch_check(&back);
    assert_int_equal(session_counters(&pair->ab).copied_bytes, 2 * there.order.size);
}

static void wrong_options_are_refused_with_their_cause(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"devices=rxe0,rx1", "unknown RDMA device \"rx1\"; did you mean \"rxe1\"?"},
        {"devices=rxe0:2", "rxe0 has no port 2"},
        {"devices=rxe0:one", "are not a list such as"},
        {"port=2", "rxe0 has no port 2"},
        {"gid_index=99", "rxe0 port 1 has no GID 99"},
        {"pkey=0x8001", "has no pkey 0x8001"},
        {"pkey_index=500", "has no pkey index 500"},
        {"mtu=1500", "must be one of 4096, 2048, 1024, 512, 256"},
        {"queue_dept=64", "did you mean \"queue_depth\"?"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct end end;
        dtf_error error;
        assert_int_equal(end_create(&end, 'A', cases[i][0], &error), DTF_INVALID_ARGUMENT);
        assert_contains(error.message, cases[i][1]);
    }
}

static void loss_and_reordering_leave_the_bytes_right(void **state)
{
    const char *faults[] = {"tc qdisc add dev rail0b root netem loss 1% limit 10000",
                            "tc qdisc add dev rail0b root netem delay 1ms reorder 2% limit 10000"};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        shell(faults[i]);
        struct pair *pair = pair_open(state, "timeout=14", "timeout=14");
        uint64_t out_of_order = device_counter("rxe0", "out_of_seq_request");
        fetch_simply(&pair->ab, 3 * MIB);
        fetch_simply(&pair->ba, MIB);
        assert_true(device_counter("rxe0", "out_of_seq_request") > out_of_order);
        guest_teardown(state);
    }
}

static void a_fabric_that_drops_packets_or_only_full_ones_is_found_at_set_up(void **state)
{
    const char *faults[] = {"tc qdisc add dev rail0a root netem loss 100%",
                            "tc qdisc add dev rail0a root tbf rate 1gbit burst 2000 limit 100000"};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        shell(faults[i]);
        struct pair *pair = pair_create(state, "timeout=14", "");
        session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
        assert_false(pair->ab.up);
        assert_contains(pair->ab.down.message, "can't reach b over rdma");
        assert_contains(pair->ab.down.message, "check that the fabric");
        assert_contains(pair->ab.down.message, "tried rxe0 port 1, 192.0.2.1 to 192.0.2.2 (");
        assert_contains(pair->ab.down.message, "; rxe0 port 1, fe80:");
        guest_teardown(state);
    }
}

static void heartbeats_get_through_a_transfer_that_outlasts_the_timeout(void **state)
{
    shell("tc qdisc add dev rail0b root netem rate 48mbit limit 10000");
    struct pair *pair = pair_open(state, "peer_timeout_ms=2500", "peer_timeout_ms=2500");
    /* At that rate, this takes 3.5 s. */
    fetch_simply(&pair->ab, 20 * MIB);
    fetch_simply(&pair->ab, 4);
}

static void a_cancel_behind_a_slow_transfer_spares_the_session(void **state)
{
    /* The 4 MiB ahead of the cancel's answer take 1.4 s, in chunks of 0.35 s. */
    shell("tc qdisc add dev rail0b root netem rate 24mbit limit 10000");
    struct pair *pair = pair_open(state, "", "");
    struct fetch waiting = {.order = {.size = MIB, .hold = true}, .expect_in = pair->a.registered};
    struct fetch large = {.order.size = 5 * MIB, .expect_in = pair->a.registered + MIB};
    fetch_start(&pair->ab, &waiting);
    fetch_start(&pair->ab, &large);
    wait_until(pair->b.requested == 2);
    ops->cancel(pair->ab.peer, waiting.id);
    assert_int_equal(fetch_wait(&waiting), DTF_CANCELLED);
    fetch_check(&large);
}

static void a_queue_pair_does_not_join_queues_that_have_failed(void **state)
{
    (void)state;
    static struct port ports[PORTS_MAX];
    unsigned count;
    assert_int_equal(
        ports_open(&(struct port_options){.devices = "rxe0", PORT_OPTIONS_OPEN}, ports, &count, NULL),
        DTF_OK);
    struct registry registry = {.port = ports};
    struct completion_queues *queues;
    assert_int_equal(completion_queues_create(&registry, (struct cq_sizes){16, 4, KIB, true}, &queues, NULL),
                     DTF_OK);
    struct cq_member members[3] = {{.receives = 4}, {.receives = 2}, {.receives = 4}};
    struct completion_queue *joined[3];
    struct ibv_qp *pairs[3];
    for (int i = 0; i < 3; i++) {
        if (i == 2)
            completion_queues_retire(queues);
        struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_RC,
                                          .cap = {.max_send_wr = 16, .max_send_sge = 1}};
        assert_int_equal(completion_queues_join(queues, &members[i], &wanted, &joined[i], &pairs[i], NULL),
                         DTF_OK);
    }
    assert_ptr_equal(pairs[1]->recv_cq, pairs[0]->recv_cq);
    assert_ptr_not_equal(pairs[2]->recv_cq, pairs[0]->recv_cq);
    for (int i = 0; i < 3; i++) {
        ibv_destroy_qp(pairs[i]);
        completion_queue_leave(joined[i], &members[i], false);
    }
    assert_int_equal(registry.bytes, 0);
    completion_queues_destroy(queues);
    port_close(ports);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        pair_test(the_port_and_gid_follow_the_nodes_own_address),
        pair_test(librdmacm_is_optional_and_needs_no_address_of_the_nodes_own),
        cmocka_unit_test(a_queue_pair_does_not_join_queues_that_have_failed),
        pair_test(several_queue_pairs_share_the_payload),
        pair_test(it_works_with_the_smallest_queues_and_no_shared_receives),
        pair_test(every_override_is_taken),
        cmocka_unit_test_teardown(each_rail_and_reconnection_runs_in_the_class_that_its_port_is_set_to,
                                  restore_classes),
        cmocka_unit_test_teardown(the_ends_agree_on_the_smaller_mtu, restore_mtu),
        pair_test(gids_of_different_kinds_are_named),
        pair_test(unregistered_memory_leaves_no_registration_behind),
        pair_test(slices_flow_both_ways_at_once),
        pair_test(wrong_options_are_refused_with_their_cause),
        guest_test(loss_and_reordering_leave_the_bytes_right),
        guest_test(a_fabric_that_drops_packets_or_only_full_ones_is_found_at_set_up),
        guest_test(heartbeats_get_through_a_transfer_that_outlasts_the_timeout),
        guest_test(a_cancel_behind_a_slow_transfer_spares_the_session),
    };
    return guest_begin(argc, argv, 2) ? cmocka_run_group_tests(tests, NULL, NULL) : TEST_SKIPPED;
}
