/* The RDMA plugin's choices and options, on the guest's two Soft-RoCE devices. */
#include "plugin/rdma/endpoint.h"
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

/* The kernel updates a GID table some time after the address has changed. */
#define GIDS(device) " /sys/class/infiniband/" device "/ports/1/gids/?"
#define OWN_GID "ffff:c000:0201"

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
    /* The dial must be in time though it has to find its neighbour first. */
    shell("ip neigh flush all");
    struct pair *pair = pair_open(state, "devices= rails=1", "devices= rails=1");
    assert_string_equal(pair->ab.path,
                        "rxe0 port 1, RoCE v2 GID 1, 192.0.2.1 to 192.0.2.2, MTU 4096, 2 queue pairs, cm");
    assert_string_equal(pair->ba.path,
                        "rxe1 port 1, RoCE v2 GID 1, 192.0.2.2 to 192.0.2.1, MTU 4096, 2 queue pairs, cm");
    exercise(pair);
}

static void a_separate_control_network_connects_directly(void **state)
{
    struct pair *pair = pair_open(state, "address=127.0.0.1", "");
    assert_contains(pair->ab.path, "GID 1, 192.0.2.1 to 192.0.2.2, MTU 4096, 2 queue pairs, direct");
    assert_contains(pair->ba.path, "direct");
    exercise(pair);
}

static void dial_another_service(uint8_t *answer, size_t size)
{
    struct wire_handshake handshake;
    struct endpoint endpoint;
    struct reader reader = reader_of(answer, size);
    wire_read_handshake(&reader, &handshake, NULL);
    struct writer writer = writer_of(answer + size - reader.left, reader.left);
    endpoint_read(&reader, &endpoint, NULL);
    endpoint.rails[0].cm_service = 9;
    endpoint_write(&writer, &endpoint);
}

static void a_failed_dial_falls_back_to_the_direct_way(void **state)
{
    struct pair *pair = pair_create(state, "", "");
    pair->ab.tamper = dial_another_service;
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    assert_contains(pair->ab.path, "direct");
    exercise(pair);
}

static void librdmacm_can_be_insisted_on_and_wants_the_token(void **state)
{
    struct pair *pair = pair_create(state, "connect=cm address=", "connect=cm address=");
    pair->ab.tamper = rig_spoil_token;
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    assert_contains(pair->ab.down.message, "librdmacm reports RDMA_CM_EVENT_REJECTED");
    session_close(&pair->ab);
    session_close(&pair->ba);
    pair->ab.tamper = NULL;
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    assert_contains(pair->ab.path, ", cm");
    exercise(pair);
}

static void several_queue_pairs_share_the_payload(void **state)
{
    const char *ways[] = {"queue_pairs=4 connect=cm", "queue_pairs=4 connect=direct"};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct pair *pair = pair_open(state, ways[i], "");
        assert_contains(pair->ba.path, "4 queue pairs");
        exercise(pair);
        pair_teardown(state);
    }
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

static int traffic_class_from_a(int sniffer)
{
    struct iphdr header;
    while (recv(sniffer, &header, sizeof header, 0) == sizeof header)
        if (header.protocol == IPPROTO_UDP && header.saddr == inet_addr("192.0.2.1"))
            return header.tos;
    return -1;
}

static void every_override_is_taken(void **state)
{
    struct pair *pair =
        pair_open(state, "port=1 gid_index=1 pkey=0xffff mtu=2048 service_level=3 traffic_class=104",
                  "pkey_index=0 timeout=18 retry_count=3");
    assert_contains(pair->ab.path, "MTU 2048, 2 queue pairs, direct");
    assert_contains(pair->ba.path, "MTU 2048");
    int sniffer = open_sniffer("rail0b");
    fetch_simply(&pair->ab, 4);
    assert_int_equal(traffic_class_from_a(sniffer), 104);
    close(sniffer);
    exercise(pair);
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
    const char *ways[] = {"connect=cm", "connect=direct"};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct pair *pair = pair_open(state, ways[i], "");
        assert_contains(pair->ab.path, "MTU 1024");
        assert_contains(pair->ba.path, "MTU 1024");
        fetch_simply(&pair->ab, 100000);
        fetch_simply(&pair->ba, 100000);
        pair_teardown(state);
    }
}

static int restore_address(void **state)
{
    pair_teardown(state);
    shell("ip -4 addr flush dev rail0a");
    shell_until("! grep -qs 0000:ffff:" GIDS("rxe0"));
    shell("ip addr add 192.0.2.1/24 dev rail0a");
    shell_until("grep -qs " OWN_GID GIDS("rxe0"));
    return 0;
}

static void a_gid_that_moves_in_the_table_is_followed(void **state)
{
    struct pair *pair = pair_create(state, "connect=direct", "");
    shell("ip addr del 192.0.2.1/24 dev rail0a");
    shell_until("! grep -qs " OWN_GID GIDS("rxe0"));
    shell("ip addr add 203.0.113.1/32 dev rail0a && ip addr add 192.0.2.1/24 dev rail0a");
    shell_until("grep -qs " OWN_GID GIDS("rxe0"));
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    assert_contains(pair->ab.path, "GID 2, 192.0.2.1");
    fetch_simply(&pair->ab, 100000);
}

static void gids_of_different_kinds_are_named(void **state)
{
    struct pair *pair = pair_create(state, "gid_index=0", "");
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    assert_int_equal(pair->ab.down.code, DTF_FAILED_PRECONDITION);
    assert_contains(pair->ab.down.message, "GID 192.0.2.2, and the other end the RoCE v2 GID fe80:");
}

static void unregistered_memory_leaves_no_registration_behind(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    uint64_t before = end_counters(&pair->a).registered_bytes + end_counters(&pair->b).registered_bytes;
    struct fetch fetch = {.order = {.size = 12 * MIB, .source = FROM_PLAIN}, .expect_in = pair->a.plain};
    fetch_start(&pair->ab, &fetch);
    fetch_check(&fetch);
    wait_until(pair->b.delivered == 1);
    /* At most the slices that one peer may hold. */
    assert_in_range(end_counters(&pair->a).registered_bytes + end_counters(&pair->b).registered_bytes, before,
                    before + 4 * MIB);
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

static int remove_ipv6_addresses(void **state)
{
    pair_teardown(state);
    shell("ip addr del 2001:db8::1/64 dev rail0a && ip addr del 2001:db8::2/64 dev rail0b");
    return 0;
}

static void nodes_with_ipv6_addresses_use_those_gids(void **state)
{
    shell("ip addr add 2001:db8::1/64 dev rail0a nodad && ip addr add 2001:db8::2/64 dev rail0b nodad");
    shell_until("grep -qs ^2001:0db8" GIDS("rxe0") " && grep -qs ^2001:0db8" GIDS("rxe1"));
    const char *ways[] = {"address=2001:db8::1", "address=2001:db8::1 connect=direct"};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct pair *pair = pair_open(state, ways[i], "address=2001:db8::2");
        assert_contains(pair->ab.path, "2001:db8::1 to 2001:db8::2");
        fetch_simply(&pair->ab, MIB);
        fetch_simply(&pair->ba, MIB);
        pair_teardown(state);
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
        struct pair *pair = pair_create(state, "connect=direct timeout=14", "");
        session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
        assert_false(pair->ab.up);
        assert_contains(pair->ab.down.message, "can't reach b over rdma");
        assert_contains(pair->ab.down.message, "check that the fabric");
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
    struct port ports[PORTS_MAX];
    unsigned count;
    assert_int_equal(ports_open(&(struct port_options){NULL, -1, -1, -1, -1, NULL, 1}, ports, &count, NULL),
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
        pair_test(a_separate_control_network_connects_directly),
        pair_test(a_failed_dial_falls_back_to_the_direct_way),
        pair_test(librdmacm_can_be_insisted_on_and_wants_the_token),
        cmocka_unit_test(a_queue_pair_does_not_join_queues_that_have_failed),
        pair_test(several_queue_pairs_share_the_payload),
        pair_test(it_works_with_the_smallest_queues_and_no_shared_receives),
        pair_test(every_override_is_taken),
        cmocka_unit_test_teardown(the_ends_agree_on_the_smaller_mtu, restore_mtu),
        cmocka_unit_test_teardown(a_gid_that_moves_in_the_table_is_followed, restore_address),
        pair_test(gids_of_different_kinds_are_named),
        pair_test(unregistered_memory_leaves_no_registration_behind),
        pair_test(slices_flow_both_ways_at_once),
        pair_test(wrong_options_are_refused_with_their_cause),
        cmocka_unit_test_teardown(nodes_with_ipv6_addresses_use_those_gids, remove_ipv6_addresses),
        guest_test(loss_and_reordering_leave_the_bytes_right),
        guest_test(a_fabric_that_drops_packets_or_only_full_ones_is_found_at_set_up),
        guest_test(heartbeats_get_through_a_transfer_that_outlasts_the_timeout),
        guest_test(a_cancel_behind_a_slow_transfer_spares_the_session),
    };
    return guest_begin(argc, argv, 1) ? cmocka_run_group_tests(tests, NULL, NULL) : TEST_SKIPPED;
}
