/* Fabrics whose addresses are useless, late or changing, on Soft-RoCE. No end has a setting, and most have no
 * address of their own, as when gRPC runs on a management network. */
#include "tests/plugin/guest.h"
#include "verbs/sysfs.h"

#include <stdio.h>

#define NO_OWN "address="

static bool is_readdressed[2];

static size_t configured_gids(unsigned device)
{
    size_t count = 0;
    for (unsigned index = 0; index < 8; index++) {
        char text[64];
        sysfs_read(text, sizeof text, SYSFS "/class/infiniband/rxe%u/ports/1/gids/%u", device, index);
        count += strncmp(text, "2001", 4) == 0 || strstr(text, "0000:ffff:");
    }
    return count;
}

/* Gives rxe0 or rxe1 exactly these addresses, in this order, and waits until its GID table has followed. */
static void readdress(unsigned device, const char *addresses)
{
    char command[256];
    char end = "ab"[device];
    is_readdressed[device] = true;
    (void)snprintf(command, sizeof command, "exec ip addr flush dev rail0%c scope global", end);
    shell(command);
    poll_until(configured_gids(device) == 0);
    size_t count = 0;
    for (const char *at = addresses; *at; at += strspn(at, " ")) {
        int length = (int)strcspn(at, " ");
        (void)snprintf(command, sizeof command, "exec ip addr add %.*s dev rail0%c %s", length, at, end,
                       memchr(at, ':', (size_t)length) ? "nodad" : "");
        shell(command);
        count++;
        poll_until(configured_gids(device) == count);
        at += length;
    }
}

/* The first rail stops carrying this network. Both its ends are local, so the rule must precede that table.
 */
static void unroute(const char *network)
{
    char command[512];
    (void)snprintf(
        command, sizeof command,
        "{ ip rule add pref 100 lookup local && ip rule del pref 0; } 2>/dev/null; for end in a b; do "
        "ip rule add pref 50 iif rail0$end to %s blackhole; done; ip neigh flush all",
        network);
    shell(command);
}

static int restore(void **state)
{
    guest_teardown(state);
    guest_limit_locked_memory(0);
    shell("while ip rule del pref 50; do :; done 2>/dev/null");
    for (unsigned device = 0; device < 2; device++) {
        if (is_readdressed[device])
            readdress(device, device == 0 ? "192.0.2.1/24" : "192.0.2.2/24");
        is_readdressed[device] = false;
    }
    return 0;
}

static void expect_path(struct pair *pair, const char *path)
{
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    assert_string_equal(pair->ab.down.message, "");
    assert_contains(pair->ab.path, path);
    fetch_simply(&pair->ab, 100000);
    fetch_simply(&pair->ba, 100000);
}

static void a_link_local_address_that_is_listed_first_is_not_even_tried(void **state)
{
    readdress(0, "169.254.10.1/16 192.0.2.1/24");
    readdress(1, "169.254.10.2/16 192.0.2.2/24");
    struct pair *pair = pair_create(state, NO_OWN, NO_OWN);
    expect_path(pair, "192.0.2.1 to 192.0.2.2");
    assert_int_equal(pair->ab.offers, 1);
}

/* As the untagged address is, where RoCE runs on a VLAN. */
static void a_first_address_that_carries_nothing_gives_way_to_the_next(void **state)
{
    readdress(0, "203.0.113.1/24 192.0.2.1/24");
    readdress(1, "203.0.113.2/24 192.0.2.2/24");
    unroute("203.0.113.0/24");
    struct pair *pair = pair_create(state, NO_OWN, NO_OWN);
    expect_path(pair, "192.0.2.1 to 192.0.2.2");
    assert_true(pair->ab.offers > 1);
}

static void the_ends_use_a_family_that_both_have(void **state)
{
    readdress(0, "2001:db8::1/64 192.0.2.1/24");
    readdress(1, "192.0.2.2/24 2001:db8::2/64");
    expect_path(pair_create(state, "address=2001:db8::1", "address=192.0.2.2"), "192.0.2.1 to 192.0.2.2");
    pair_teardown(state);
    expect_path(pair_create(state, "address=2001:db8::1", "address=2001:db8::2"),
                "2001:db8::1 to 2001:db8::2");
    pair_teardown(state);
    readdress(1, "2001:db8::2/64");
    expect_path(pair_create(state, "", NO_OWN), "2001:db8::1 to 2001:db8::2");
}

static void an_address_that_comes_late_or_changes_is_used(void **state)
{
    readdress(1, "");
    struct pair *pair = pair_create(state, NO_OWN, NO_OWN);
    readdress(1, "192.0.2.2/24");
    expect_path(pair, "192.0.2.1 to 192.0.2.2");
    session_close(&pair->ab);
    session_close(&pair->ba);
    readdress(1, "192.0.2.12/24");
    readdress(0, "203.0.113.1/32 192.0.2.1/24");
    expect_path(pair, "GID 2, 192.0.2.1 to 192.0.2.12");
}

static void a_session_follows_its_peer_to_a_new_address(void **state)
{
    struct pair *pair = pair_open(state, NO_OWN " peer_timeout_ms=30000", NO_OWN " peer_timeout_ms=30000");
    readdress(1, "192.0.2.12/24");
    fetch_simply(&pair->ab, 2 * MIB);
    wait_until(strstr(pair->ab.path, "192.0.2.1 to 192.0.2.12"));
}

static void a_port_that_comes_up_after_the_start_is_used(void **state)
{
    shell("ip link set rail0a down");
    shell_until("! grep -q ACTIVE /sys/class/infiniband/rxe[01]/ports/1/state");
    struct pair *pair = pair_create(state, NO_OWN, NO_OWN);
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    assert_contains(pair->ab.down.message, "rxe0 port 1 is down");
    session_close(&pair->ab);
    shell("ip link set rail0a up");
    shell_until("! grep -q DOWN /sys/class/infiniband/rxe[01]/ports/1/state && sleep 0.3");
    expect_path(pair, "192.0.2.1 to 192.0.2.2");
}

static void under_the_stock_limit_the_one_rail_is_one_that_reaches_the_peer(void **state)
{
    unroute("192.0.2.0/24");
    /* Both ends are in this process. */
    guest_limit_locked_memory(16 * MIB);
    struct pair *pair = pair_create(state, GUEST_RAILS_A " " NO_OWN, GUEST_RAILS_B " " NO_OWN);
    expect_path(pair, "198.51.100.1 to 198.51.100.2");
    fetch_simply(&pair->ab, 12 * MIB);
    assert_null(strstr(pair->ab.path, "also"));
}

static void device_lists_take_the_forms_of_nccl_and_ucx(void **state)
{
    expect_path(pair_create(state, NO_OWN " devices=rxe2:1", NO_OWN " devices=^rxe0,rxe2"),
                "198.51.100.1 to 198.51.100.2");
}

#define address_test(function) cmocka_unit_test_teardown(function, restore)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        pair_test(device_lists_take_the_forms_of_nccl_and_ucx),
        address_test(a_link_local_address_that_is_listed_first_is_not_even_tried),
        address_test(a_first_address_that_carries_nothing_gives_way_to_the_next),
        address_test(the_ends_use_a_family_that_both_have),
        address_test(an_address_that_comes_late_or_changes_is_used),
        address_test(a_session_follows_its_peer_to_a_new_address),
        address_test(a_port_that_comes_up_after_the_start_is_used),
        address_test(under_the_stock_limit_the_one_rail_is_one_that_reaches_the_peer),
    };
    return guest_begin(argc, argv, 2) ? cmocka_run_group_tests(tests, NULL, NULL) : TEST_SKIPPED;
}
