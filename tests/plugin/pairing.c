/* Choosing and pairing rails, and picking a lane, on hosts such as real clusters have and the guest doesn't.
 */
#include "plugin/rdma/endpoint.h"
#include "plugin/transfer/channel.h"
#include "tests/test.h"
#include "verbs/cm.h"

#include <arpa/inet.h>
#include <stdio.h>

static struct port_facts *add_port(struct endpoint *host, unsigned number, unsigned gbit)
{
    struct port_facts *port = &host->ports[host->port_count++];
    *port = (struct port_facts){.number = 1,
                                .is_active = true,
                                .mtu = IBV_MTU_4096,
                                .rate = (uint16_t)(10 * gbit),
                                .partition_count = 1,
                                .partitions = {{.key = 0xffff}}};
    (void)snprintf(port->name, sizeof port->name, "mlx5_%u", number);
    return port;
}

__attribute__((format(printf, 4, 5))) static void add_gid(struct port_facts *port, unsigned type,
                                                          unsigned subnet_bits, const char *format, ...)
{
    char text[INET6_ADDRSTRLEN];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct port_gid *gid = &port->gids[port->gid_count++];
    *gid = (struct port_gid){.type = (uint8_t)type, .subnet_bits = (uint8_t)subnet_bits};
    assert_int_equal(inet_pton(AF_INET6, text, gid->gid.raw), 1);
    port->is_infiniband = type == IBV_GID_TYPE_IB;
}

static void mark(struct endpoint *host, const char *devices)
{
    struct port_facts *ports[PORTS_MAX];
    for (unsigned i = 0; i < host->port_count; i++)
        ports[i] = &host->ports[i];
    facts_mark_secondary(ports, host->port_count, &(struct port_options){.devices = devices});
}

/* A DGX H100, as in NVIDIA's user guide: a port beside each GPU, and between them two cards of two ports for
 * storage. All are NDR. The card on bus `missing` has left the bus, which renumbers the later ones. */
static struct endpoint dgx_h100(unsigned host_number, unsigned missing)
{
    static const unsigned functions[] = {0x1800, 0x2900, 0x2901, 0x4000, 0x4f00, 0x5e00,
                                         0x9a00, 0xaa00, 0xaa01, 0xc000, 0xce00, 0xdc00};
    struct endpoint host = {0};
    for (unsigned i = 0; i < COUNT_OF(functions); i++) {
        if (functions[i] >> 8 == missing)
            continue;
        struct port_facts *port = add_port(&host, host.port_count, 400);
        add_gid(port, IBV_GID_TYPE_IB, 64, "fe80::%x:%x", 12 - i, host_number);
        port->pci = functions[i];
        port->is_beside_gpu = functions[i] >> 8 != 0x29 && functions[i] >> 8 != 0xaa;
    }
    mark(&host, NULL);
    return host;
}

static struct plan plan_for(const struct endpoint *a, const struct endpoint *b,
                            const struct attempts *attempts, const struct plan_request *request)
{
    return pairing_plan((struct port_list[]){endpoint_ports(a), endpoint_ports(b)}, attempts, request);
}

/* The ports of a session that has widened, as "OURS-THEIRS" by their names' numbers. */
static void expect_rails(const struct endpoint *a, const struct endpoint *b, unsigned most,
                         const char *expected)
{
    static const struct attempts none;
    struct plan first = plan_for(a, b, &none, &(struct plan_request){.goal = PLAN_OPEN, .most = 1});
    struct match match;
    char text[128] = "";
    if (first.count == 0 ||
        !pairing_find((struct port_list[]){endpoint_ports(a), endpoint_ports(b)}, first.pairings, &match)) {
        assert_string_equal(text, expected);
        return;
    }
    struct plan more = plan_for(
        a, b, &none,
        &(struct plan_request){PLAN_WIDEN, most, false, pairing_grade(match.score), 1, {first.pairings[0]}});
    for (unsigned i = 0; i <= more.count; i++) {
        const uint8_t *rails = (i ? more.pairings[i - 1] : first.pairings[0]).rails;
        (void)snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s-%s", i ? " " : "",
                       a->ports[rails[OFFERING]].name + strlen("mlx5_"),
                       b->ports[rails[ANSWERING]].name + strlen("mlx5_"));
    }
    assert_string_equal(text, expected);
}

static void a_dgx_uses_its_compute_ports_and_not_those_for_storage(void **state)
{
    (void)state;
    struct endpoint a = dgx_h100(1, 0);
    struct endpoint b = dgx_h100(2, 0);
    a.ports[1].gids[0].is_own = b.ports[1].gids[0].is_own = true;
    assert_int_equal(facts_select(a.ports, a.port_count, 8), 0xe79);
    expect_rails(&a, &b, 8, "0-0 3-3 4-4 5-5 6-6 9-9 10-10 11-11");
    expect_rails(&a, &b, 1, "0-0");
    mark(&a, "mlx5");
    mark(&b, "mlx5");
    expect_rails(&a, &b, 3, "1-1 0-0 2-2");
}

static void a_card_that_is_down_or_gone_shifts_no_other_pair(void **state)
{
    (void)state;
    struct endpoint a = dgx_h100(1, 0);
    struct endpoint b = dgx_h100(2, 0x40);
    expect_rails(&a, &b, 8, "0-0 4-3 5-4 6-5 9-8 10-9 11-10");
    /* Virtual machines have no PCI addresses in common. */
    b = dgx_h100(2, 0);
    for (unsigned i = 0; i < b.port_count; i++)
        b.ports[i].pci = 0;
    b.ports[3].is_active = false;
    expect_rails(&a, &b, 8, "0-0 4-4 5-5 6-6 9-9 10-10 11-11");
}

static struct endpoint storage_server(void)
{
    struct endpoint host = {0};
    for (unsigned i = 0; i < 2; i++)
        add_gid(add_port(&host, i, 400), IBV_GID_TYPE_IB, 64, "fe80::%u:99", i);
    return host;
}

/* Plays the rounds of a first connection, and gives how many it takes until a pairing `works`. */
static unsigned rounds_until(const struct endpoint *a, const struct endpoint *b,
                             bool (*works)(const struct pairing *))
{
    struct attempts attempts = {0};
    for (unsigned round = 1; round < 100; round++) {
        struct plan plan = plan_for(
            a, b, &attempts, &(struct plan_request){.goal = PLAN_OPEN, .most = 1, .has_failed = round > 1});
        for (unsigned i = 0; i < plan.count; i++) {
            if (works(&plan.pairings[i]))
                return round;
            attempts_add(&attempts, &plan.pairings[i], "lost");
        }
    }
    return 0;
}

static bool is_from_a_storage_port(const struct pairing *pairing)
{
    return pairing->rails[OFFERING] == 1 || pairing->rails[OFFERING] == 7;
}

static void a_dgx_finds_a_host_that_is_on_its_storage_fabric_only(void **state)
{
    (void)state;
    struct endpoint a = dgx_h100(1, 0);
    struct endpoint b = storage_server();
    assert_int_equal(rounds_until(&a, &b, is_from_a_storage_port), 2);
    a.ports[1].manager_lid = a.ports[7].manager_lid = b.ports[0].manager_lid = b.ports[1].manager_lid = 7;
    expect_rails(&a, &b, 8, "1-0 7-1");
}

static void a_dgx_whose_compute_fabric_fails_reconnects_over_the_other(void **state)
{
    (void)state;
    struct endpoint a = dgx_h100(1, 0);
    struct endpoint b = dgx_h100(2, 0);
    struct attempts attempts = {0};
    struct plan wide = plan_for(&a, &b, &attempts, &(struct plan_request){.goal = PLAN_WIDEN, .most = 8});
    assert_int_equal(wide.count, 8);
    for (unsigned i = 0; i < wide.count; i++) {
        attempts_add(&attempts, &wide.pairings[i], NULL);
        attempts_add(&attempts, &wide.pairings[i], "lost");
    }
    struct plan plan = plan_for(
        &a, &b, &attempts, &(struct plan_request){.goal = PLAN_RECONNECT, .most = 8, .has_failed = true});
    assert_true(pairing_equals(plan.pairings, wide.pairings));
    bool tries_storage = false;
    for (unsigned i = 0; i < plan.count; i++)
        tries_storage |= a.ports[plan.pairings[i].rails[OFFERING]].is_secondary &&
                         b.ports[plan.pairings[i].rails[ANSWERING]].is_secondary;
    assert_true(tries_storage);
}

static void a_route_to_another_port_of_the_peers_host_lends_no_lid(void **state)
{
    (void)state;
    struct endpoint peer = dgx_h100(2, 0);
    struct cm_route route = {.lid = 7, .destination = peer.ports[0].gids[0].gid};
    assert_int_equal(cm_route_lid(&route, &peer.ports[0].gids[0].gid, 9), 7);
    assert_int_equal(cm_route_lid(&route, &peer.ports[3].gids[0].gid, 9), 9);
}

/* Each rail has a subnet for its untagged address, and one for its VLAN's. */
static struct endpoint roce_host(unsigned host_number, unsigned rails)
{
    struct endpoint host = {0};
    for (unsigned i = 0; i < rails; i++) {
        struct port_facts *port = add_port(&host, i, 400);
        for (unsigned type = IBV_GID_TYPE_ROCE_V2; type >= IBV_GID_TYPE_ROCE_V1; type--)
            for (unsigned vlan = 0; vlan < 2; vlan++)
                add_gid(port, type, 120, "::ffff:10.%u.%u.%u", vlan, i, host_number);
        add_gid(port, IBV_GID_TYPE_ROCE_V2, 64, "fe80::%u:%u", i, host_number);
    }
    return host;
}

static bool is_on_a_vlan(const struct pairing *pairing)
{
    return pairing->gid_type == IBV_GID_TYPE_ROCE_V2 && pairing->gids[OFFERING].raw[13] == 1 &&
           gid_common_bits(&pairing->gids[OFFERING], &pairing->gids[ANSWERING]) >= 120;
}

static void roce_rails_pair_within_their_subnets_and_find_their_vlan(void **state)
{
    (void)state;
    struct endpoint a = roce_host(1, 8);
    struct endpoint b = roce_host(2, 8);
    assert_int_equal(rounds_until(&a, &b, is_on_a_vlan), 2);
    a = roce_host(1, 3);
    b = roce_host(2, 3);
    b.ports[0].name[5] = '9';
    expect_rails(&a, &b, 8, "0-9 1-1 2-2");
    a.ports[0].is_active = b.ports[2].is_active = false;
    expect_rails(&a, &b, 8, "1-1");
}

static void routed_rails_pair_by_the_nearest_address_and_beat_a_slow_port_on_one_subnet(void **state)
{
    (void)state;
    struct endpoint hosts[SIDES] = {0};
    for (unsigned side = 0; side < SIDES; side++) {
        struct port_facts *management = add_port(&hosts[side], 0, 25);
        add_gid(management, IBV_GID_TYPE_ROCE_V2, 120, "::ffff:192.0.2.%u", side + 1);
        management->gids[0].is_own = true;
        for (unsigned i = 1; i <= 2; i++)
            add_gid(add_port(&hosts[side], i, 800), IBV_GID_TYPE_ROCE_V2, 127, "::ffff:10.%u.0.%u",
                    side ? 3 - i : i, 1 + 8 * side);
    }
    expect_rails(&hosts[0], &hosts[1], 8, "1-2 2-1");
    expect_rails(&hosts[0], &hosts[1], 1, "1-2");
    hosts[1].ports[1].is_active = hosts[1].ports[2].is_active = false;
    expect_rails(&hosts[0], &hosts[1], 8, "0-0");
}

static void two_limited_members_of_a_partition_cannot_talk(void **state)
{
    (void)state;
    struct endpoint a = dgx_h100(1, 0);
    struct endpoint b = storage_server();
    for (unsigned i = 0; i < a.port_count; i++)
        a.ports[i].partitions[0].key = b.ports[i % 2].partitions[0].key = 0x7fff;
    expect_rails(&a, &b, 8, "");
    a.ports[4].partitions[a.ports[4].partition_count++].key = 0x8009;
    b.ports[1].partitions[b.ports[1].partition_count++].key = 0x0009;
    expect_rails(&a, &b, 8, "4-1");
}

static void a_reconnection_takes_what_has_worked_and_a_probe_what_is_better(void **state)
{
    (void)state;
    struct endpoint a = roce_host(1, 3);
    struct endpoint b = roce_host(2, 3);
    a.ports[0].rate = 1000;
    a.ports[1].is_active = a.ports[2].is_active = false;
    struct attempts attempts = {0};
    struct plan slow = plan_for(&a, &b, &attempts, &(struct plan_request){.goal = PLAN_OPEN, .most = 1});
    struct match match;
    assert_true(
        pairing_find((struct port_list[]){endpoint_ports(&a), endpoint_ports(&b)}, slow.pairings, &match));
    attempts_add(&attempts, slow.pairings, NULL);
    a.ports[1].is_active = a.ports[2].is_active = true;
    struct plan again =
        plan_for(&a, &b, &attempts, &(struct plan_request){.goal = PLAN_RECONNECT, .most = 8});
    assert_true(again.count == 1 && pairing_equals(again.pairings, slow.pairings));
    struct plan probe = plan_for(
        &a, &b, &attempts,
        &(struct plan_request){PLAN_WIDEN, 1, false, pairing_grade(match.score), 1, {slow.pairings[0]}});
    assert_true(probe.count == 1 && probe.pairings[0].rails[OFFERING] == 1);
    attempts_add(&attempts, probe.pairings, NULL);
    again = plan_for(&a, &b, &attempts, &(struct plan_request){.goal = PLAN_RECONNECT, .most = 8});
    assert_true(again.count == 1 && pairing_equals(again.pairings, probe.pairings));
}

static void the_largest_endpoint_fits_a_record(void **state)
{
    (void)state;
    struct endpoint host = roce_host(1, PORTS_MAX);
    host.pair_count = ENDPOINT_MAX_PAIRS;
    for (unsigned i = 0; i < PORTS_MAX; i++) {
        memset(host.ports[i].name, 'x', sizeof host.ports[i].name - 1);
        host.ports[i].gid_count = PORT_MAX_GIDS;
        host.ports[i].partition_count = PORT_MAX_PARTITIONS;
        host.bundles[i % WIRE_MAX_BUNDLES].status = BUNDLE_READY;
    }
    /* Behind the protocol's part. */
    uint8_t bytes[WIRE_MAX_PAYLOAD - 32];
    struct writer writer = writer_of(bytes, sizeof bytes);
    endpoint_write(&writer, &host);
    struct reader reader = reader_of(bytes, sizeof bytes - writer.left);
    assert_false(writer.failed);
    assert_int_equal(endpoint_read(&reader, &host, NULL), DTF_OK);
}

static void a_write_prefers_a_lane_on_its_numa_nodes_and_then_an_idle_one(void **state)
{
    (void)state;
    const struct nearness near = {.ours = 1 << 1, .theirs = 1 << 3};
    size_t near_both = channel_lane_cost((struct link_ends){1, 3, 0}, near, CHANNEL_MAX_IN_FLIGHT - 1);
    size_t near_one = channel_lane_cost((struct link_ends){1, 0, 0}, near, 0);
    size_t near_one_loaded = channel_lane_cost((struct link_ends){0, 3, 0}, near, MIB);
    size_t far = channel_lane_cost((struct link_ends){0, 0, 0}, near, 0);
    assert_true(near_both < near_one && near_one < near_one_loaded && near_one_loaded < far);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dgx_uses_its_compute_ports_and_not_those_for_storage),
        cmocka_unit_test(a_card_that_is_down_or_gone_shifts_no_other_pair),
        cmocka_unit_test(a_dgx_finds_a_host_that_is_on_its_storage_fabric_only),
        cmocka_unit_test(a_dgx_whose_compute_fabric_fails_reconnects_over_the_other),
        cmocka_unit_test(a_route_to_another_port_of_the_peers_host_lends_no_lid),
        cmocka_unit_test(roce_rails_pair_within_their_subnets_and_find_their_vlan),
        cmocka_unit_test(routed_rails_pair_by_the_nearest_address_and_beat_a_slow_port_on_one_subnet),
        cmocka_unit_test(two_limited_members_of_a_partition_cannot_talk),
        cmocka_unit_test(a_reconnection_takes_what_has_worked_and_a_probe_what_is_better),
        cmocka_unit_test(the_largest_endpoint_fits_a_record),
        cmocka_unit_test(a_write_prefers_a_lane_on_its_numa_nodes_and_then_an_idle_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
