/* Reading a port's facts, from tables and files such as real cards have and Soft-RoCE doesn't. */
#include "base/macros.h"
#include "tests/test.h"
#include "verbs/device_list.h"
#include "verbs/path.h"
#include "verbs/sysfs.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

static union ibv_gid gid_of(const char *address)
{
    union ibv_gid gid;
    assert_int_equal(inet_pton(AF_INET6, address, gid.raw), 1);
    return gid;
}

/* The indexes that port 1 would offer, best first. */
static void expect_gids(int index, const char *own, const char *expected)
{
    static const struct {
        unsigned type;
        const char *address;
    } rows[] = {{IBV_GID_TYPE_ROCE_V1, "fe80::1"},
                {IBV_GID_TYPE_ROCE_V2, "fe80::1"},
                {IBV_GID_TYPE_ROCE_V2, "::ffff:169.254.0.1"},
                {IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.77"}, /* Another container's. */
                {IBV_GID_TYPE_ROCE_V2, "2001:db8::1"},
                {IBV_GID_TYPE_ROCE_V1, "::ffff:192.0.2.1"},
                {IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"},
                {IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.9"},
                {IBV_GID_TYPE_ROCE_V2, "fe80::1"}}; /* A VLAN's. */
    struct ibv_gid_entry table[COUNT_OF(rows)];
    struct host_address addresses[COUNT_OF(rows)] = {0};
    for (unsigned i = 0; i < COUNT_OF(rows); i++) {
        table[i] = (struct ibv_gid_entry){
            .gid = gid_of(rows[i].address), .gid_index = i, .port_num = 1, .gid_type = rows[i].type};
        if (i != 3)
            addresses[i] = (struct host_address){.address = gid_address(&table[i].gid),
                                                 .is_own = strcmp(rows[i].address, own) == 0};
    }
    struct port_facts facts = {.number = 1};
    struct port_options wanted = {PORT_OPTIONS_OPEN};
    wanted.gid_index = index;
    facts_add_gids(&facts, table, COUNT_OF(table), &wanted,
                   &(struct host_addresses){addresses, COUNT_OF(addresses)});
    char indexes[PORT_MAX_GIDS + 1] = "";
    for (unsigned i = 0; i < facts.gid_count; i++)
        indexes[i] = (char)('0' + facts.gids[i].index);
    assert_string_equal(indexes, expected);
}

static void gids_rank_by_type_and_address_and_foreign_ones_are_left_out(void **state)
{
    (void)state;
    expect_gids(-1, "", "674521");
    expect_gids(-1, "::ffff:192.0.2.9", "764521");
    expect_gids(-1, "2001:db8::1", "467521");
    expect_gids(5, "", "5");
    expect_gids(3, "", "");
}

static void a_partition_with_an_ipoib_address_comes_first_and_a_limited_one_last(void **state)
{
    (void)state;
    const uint16_t table[] = {0x7fff, 0, 0x8001, 0x8000, 0x8002};
    struct port_facts facts = {.is_infiniband = true, .gid_count = 1, .gids = {{.gid = gid_of("fe80::2")}}};
    struct host_address ipoib = {
        .address = in6addr_loopback, .guid = facts.gids[0].gid.global.interface_id, .pkey = 0x8002};
    struct port_options wanted = {PORT_OPTIONS_OPEN};
    facts_add_partitions(&facts, table, COUNT_OF(table), &wanted, &(struct host_addresses){&ipoib, 1});
    assert_int_equal(facts.partition_count, 3);
    assert_true(facts.partitions[0].index == 4 && facts.partitions[1].index == 2 &&
                facts.partitions[2].index == 0);
    assert_true(IN6_IS_ADDR_LOOPBACK(&facts.partitions[0].address));
    facts.partition_count = 0;
    wanted.pkey = 1;
    facts_add_partitions(&facts, table, COUNT_OF(table), &wanted, &(struct host_addresses){&ipoib, 1});
    assert_true(facts.partition_count == 1 && facts.partitions[0].key == 0x8001);
}

static void device_lists_take_the_forms_of_nccl_and_ucx(void **state)
{
    (void)state;
    const char *const names[] = {"mlx5_0", "mlx5_1", "mlx5_10", "mlx5_bond_0"};
    const char *const cases[][2] = {{"", "yyyy"},
                                    {"all", "yyyy"},
                                    {" mlx5_1, mlx5_0 ,", "yy--"},
                                    {"mlx5_0:1,mlx5_1:2", "y---"},
                                    {"^mlx5_1", "y-yy"},
                                    {"^mlx5_1,mlx5_0", "--yy"},
                                    {"^=mlx5_1:1,^gone", "y-yy"},
                                    {"^mlx5_1:2", "yyyy"},
                                    {"mlx5", "yyyy"},
                                    {"mlx5_bond", "---y"},
                                    {"mlx5_0:1,lo,mlx5_7:1", "y---"},
                                    {"mlx5,^mlx5_10", "yy-y"},
                                    {"=mlx5_1:1,mlx5_10:1", "-yy-"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char allowed[COUNT_OF(names) + 1] = "";
        for (size_t j = 0; j < COUNT_OF(names); j++)
            allowed[j] = device_list_allows(cases[i][0], names[j], 1) ? 'y' : '-';
        assert_string_equal(allowed, cases[i][1]);
        assert_int_equal(device_list_check(cases[i][0], names, COUNT_OF(names), NULL), DTF_OK);
    }
    const char *const wrong[] = {"=mlx5",    "mlx5_2", "lo", "mlx5_0,mlx_1", "mlx5_0:", "mlx5_0:0",
                                 "mlx5_0:x", "^",      ":1"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(device_list_check(wrong[i], names, COUNT_OF(names), NULL), DTF_INVALID_ARGUMENT);
}

static void run_in(const char *folder, const char *script)
{
    char command[2048];
    (void)snprintf(command, sizeof command, "set -e; cd %s; %s", folder, script);
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): a fixed command */
}

static void sysfs_tells_xdr_a_bonds_rate_and_which_card_is_beside_a_gpu(void **state)
{
    (void)state;
    char root[] = "/tmp/dtf-sysfs-XXXXXX";
    assert_non_null(mkdtemp(root));
    run_in(
        root,
        "mkdir -p bus/pci/devices class/net/bond0; echo 400000 >class/net/bond0/speed;"
        "pci() { mkdir -p devices/$1; echo $2 >devices/$1/class; ln -s ../../../devices/$1 bus/pci/devices; "
        "};"
        "card() { pci $2 0x020700; echo 1 >devices/$2/numa_node; d=class/infiniband/$1; mkdir -p $d/ports/1;"
        "  ln -s ../../../devices/$2 $d/device; echo \"$3\" >$d/ports/1/rate; };"
        "switch=pci0000:15/0000:15:01.0/0000:16:00.0;"
        "pci $switch/0000:17:02.0/0000:19:00.0/0000:1a:00.0/0000:1b:00.0 0x030200;"
        "card mlx5_0 $switch/0000:17:00.0/0000:18:00.0 '800 Gb/sec (4X XDR)';"
        "card mlx5_1 pci0000:26/0000:26:01.0/0000:27:00.0/0000:28:00.0/0000:29:00.1 '2.5 Gb/sec (1X SDR)';"
        "card mlx5_bond_0 pci0000:15/0000:15:02.0/0000:20:00.0 '200 Gb/sec (4X HDR)'");
    assert_int_equal(sysfs_port_rate(root, "mlx5_0", 1, ""), 8000);
    assert_int_equal(sysfs_port_rate(root, "mlx5_1", 1, "ib1"), 25);
    assert_int_equal(sysfs_port_rate(root, "mlx5_bond_0", 1, "bond0"), 4000);
    struct card_place place = sysfs_card_place(root, "mlx5_0");
    assert_true(place.is_beside_gpu && place.pci == 0x1800 && place.numa_node == 1);
    place = sysfs_card_place(root, "mlx5_1");
    assert_true(!place.is_beside_gpu && place.pci == 0x2901);
    assert_false(sysfs_card_place(root, "mlx5_bond_0").is_beside_gpu);
    assert_int_equal(sysfs_card_place(root, "rxe0").numa_node, -1);
    run_in(root, "rm -r \"$PWD\"");
}

static struct ibv_ah_attr route_between(const char *ours, const char *theirs, bool needs_grh)
{
    struct port_facts ports[] = {{.needs_grh = needs_grh}, {.lid = 42}};
    struct port_gid gids[] = {{.gid = gid_of(ours), .subnet_bits = 64},
                              {.gid = gid_of(theirs), .subnet_bits = 64}};
    return path_route((struct path_end){&ports[0], &gids[0]}, (struct path_end){&ports[1], &gids[1]});
}

static void infiniband_is_addressed_by_lid_within_a_subnet_and_by_flid_beyond(void **state)
{
    (void)state;
    struct ibv_ah_attr route = route_between("fe80::1", "fe80::2", false);
    assert_true(!route.is_global && route.dlid == 42);
    assert_true(route_between("fe80::1", "fe80::2", true).is_global);
    assert_true(route_between("fe80::1", "fec0::2", false).is_global);
    route = route_between("fec0:0:c001:1::1", "fec0:0:c002:1::2", false);
    assert_true(!route.is_global && route.dlid == 42);
    route = route_between("fec0:0:c001:1::1", "fec0:0:c009:2::2", false);
    assert_true(route.is_global && route.dlid == 0xc009);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gids_rank_by_type_and_address_and_foreign_ones_are_left_out),
        cmocka_unit_test(a_partition_with_an_ipoib_address_comes_first_and_a_limited_one_last),
        cmocka_unit_test(device_lists_take_the_forms_of_nccl_and_ucx),
        cmocka_unit_test(sysfs_tells_xdr_a_bonds_rate_and_which_card_is_beside_a_gpu),
        cmocka_unit_test(infiniband_is_addressed_by_lid_within_a_subnet_and_by_flid_beyond),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
