/* Choosing among GIDs, ports and routes, from tables such as real cards have and Soft-RoCE doesn't. */
#include "base/macros.h"
#include "tests/test.h"
#include "verbs/path.h"

#include <arpa/inet.h>

static struct ibv_gid_entry entry(unsigned port, unsigned index, unsigned type, const char *address)
{
    struct ibv_gid_entry made = {.gid_index = index, .port_num = port, .gid_type = type};
    assert_int_equal(inet_pton(AF_INET6, address, made.gid.raw), 1);
    return made;
}

static int chosen_gid(size_t count, unsigned port, int index, const char *host)
{
    const struct ibv_gid_entry table[] = {
        entry(1, 0, IBV_GID_TYPE_ROCE_V1, "fe80::1"),
        entry(1, 1, IBV_GID_TYPE_ROCE_V2, "fe80::1"),
        entry(1, 4, IBV_GID_TYPE_ROCE_V2, "2001:db8::1"),
        entry(1, 6, IBV_GID_TYPE_ROCE_V1, "::ffff:192.0.2.1"),
        entry(1, 7, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"),
        entry(1, 9, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.9"),
        entry(2, 0, IBV_GID_TYPE_IB, "fe80::2"),
        entry(2, 1, IBV_GID_TYPE_IB, "fe80::3"),
    };
    struct own_addresses own;
    own_addresses_resolve(host, &own);
    const struct ibv_gid_entry *gid = gid_choose(table, MIN(count, COUNT_OF(table)), port, index, &own);
    return gid ? (int)gid->gid_index : -1;
}

static void a_gid_is_chosen_by_type_and_address(void **state)
{
    (void)state;
    assert_int_equal(chosen_gid(99, 1, -1, "192.0.2.9"), 9);
    assert_int_equal(chosen_gid(99, 1, -1, "192.0.2.1"), 7);
    assert_int_equal(chosen_gid(99, 1, -1, "2001:db8::1"), 4);
    assert_int_equal(chosen_gid(99, 1, -1, "127.0.0.1"), 7);
    assert_int_equal(chosen_gid(4, 1, -1, NULL), 4);
    assert_int_equal(chosen_gid(2, 1, -1, NULL), 1);
    assert_int_equal(chosen_gid(99, 2, -1, NULL), 0);
    assert_int_equal(chosen_gid(99, 1, 6, "192.0.2.9"), 6);
    assert_int_equal(chosen_gid(99, 1, 5, NULL), -1);
}

static void ports_rank_by_own_address_then_configuration_then_rate(void **state)
{
    (void)state;
    const struct port ranked[] = {
        {.name = "mlx5_20", .is_own = true},
        {.name = "mlx5_2", .rate = 4000},
        {.name = "mlx5_10", .rate = 4000},
        {.name = "mlx5_1", .rate = 1000},
        {.name = "mlx5_0", .rate = 4000, .gid.gid_type = IBV_GID_TYPE_ROCE_V2, .gid.gid.raw = {0xfe, 0x80}},
    };
    for (size_t i = 0; i < COUNT_OF(ranked); i++)
        for (size_t j = 0; j < COUNT_OF(ranked); j++)
            assert_int_equal(port_is_better(&ranked[i], &ranked[j]), i < j);
}

static void the_rails_are_the_fastest_ports_and_the_nodes_own(void **state)
{
    (void)state;
    struct port ports[PORTS_MAX + 2] = {{.name = "slow", .rate = 1000},
                                        {.name = "own", .rate = 250, .is_own = true}};
    for (size_t i = 2; i < COUNT_OF(ports); i++)
        ports[i] = (struct port){.name = "fast", .number = (uint8_t)i, .rate = 4000};
    struct port copy[COUNT_OF(ports)];
    assert_int_equal(ports_select(memcpy(copy, ports, sizeof ports), 4, PORTS_MAX), 3);
    assert_true(copy[0].is_own && copy[1].number == 2 && copy[2].number == 3);
    assert_int_equal(ports_select(memcpy(copy, ports, sizeof ports), 4, 1), 1);
    assert_true(copy[0].is_own);
    assert_int_equal(ports_select(ports, COUNT_OF(ports), PORTS_MAX), PORTS_MAX);
    assert_int_equal(ports[0].rate, 4000);
}

static void infiniband_is_addressed_by_lid_within_a_subnet(void **state)
{
    (void)state;
    struct port port = {.name = "mlx5_0", .number = 1, .gid = entry(1, 0, IBV_GID_TYPE_IB, "fe80::1")};
    struct port_address near = {.gid = entry(1, 0, IBV_GID_TYPE_IB, "fe80::2").gid, .lid = 42};
    struct port_address far = {.gid = entry(1, 0, IBV_GID_TYPE_IB, "fec0::2").gid, .lid = 42};
    assert_true(!path_route(&port, &near).is_global && path_route(&port, &near).dlid == 42);
    assert_true(path_route(&port, &far).is_global);
    port.attributes.flags = IBV_QPF_GRH_REQUIRED;
    assert_true(path_route(&port, &near).is_global);

    dtf_error error;
    assert_int_equal(path_check(&port, &near, &error), DTF_OK);
    near.gid_type = IBV_GID_TYPE_ROCE_V2;
    assert_int_equal(path_check(&port, &near, &error), DTF_FAILED_PRECONDITION);
    assert_contains(error.message, "InfiniBand GID fe80::1, and the other end the RoCE v2 GID fe80::2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gid_is_chosen_by_type_and_address),
        cmocka_unit_test(ports_rank_by_own_address_then_configuration_then_rate),
        cmocka_unit_test(the_rails_are_the_fastest_ports_and_the_nodes_own),
        cmocka_unit_test(infiniband_is_addressed_by_lid_within_a_subnet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
