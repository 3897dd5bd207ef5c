/* Pairing two ends' rails, and picking a lane, on fabrics such as real clusters have and the guest doesn't.
 */
#include "plugin/rdma/endpoint.h"
#include "plugin/transfer/channel.h"
#include "tests/test.h"

#include <arpa/inet.h>

static struct endpoint end_with(unsigned type, uint8_t subnet_bits, const char *const *gids, bool offers)
{
    struct endpoint end = {.pair_count = 1};
    for (; gids[end.rail_count]; end.rail_count++) {
        struct endpoint_rail *rail = &end.rails[end.rail_count];
        *rail = (struct endpoint_rail){
            .port.gid_type = (uint8_t)type, .subnet_bits = subnet_bits, .is_active = true, .in_use = offers};
        assert_int_equal(inet_pton(AF_INET6, gids[end.rail_count], rail->port.gid.raw), 1);
    }
    return end;
}

#define GIDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* For each of the answer's rails, its partner or "-". */
static void expect_partners(const struct endpoint *offer, struct endpoint answer, const char *expected)
{
    char partners[WIRE_MAX_RAILS + 1] = "";
    pairing_match(offer, &answer);
    for (unsigned i = 0; i < answer.rail_count; i++)
        partners[i] = (char)(answer.rails[i].in_use ? '0' + answer.rails[i].partner : '-');
    assert_string_equal(partners, expected);
}

static void roce_rails_pair_within_their_subnets_only(void **state)
{
    (void)state;
    struct endpoint offer = end_with(IBV_GID_TYPE_ROCE_V2, 120,
                                     GIDS("::ffff:10.0.1.1", "::ffff:10.0.2.1", "::ffff:10.0.3.1"), true);
    struct endpoint answer = end_with(IBV_GID_TYPE_ROCE_V2, 120,
                                      GIDS("::ffff:10.0.3.2", "::ffff:10.0.1.2", "::ffff:10.0.2.2"), false);
    expect_partners(&offer, answer, "201");
    offer.rails[0].in_use = false;
    answer.rails[0].is_active = false;
    expect_partners(&offer, answer, "--1");
}

static void routed_rails_pair_by_the_nearest_address(void **state)
{
    (void)state;
    struct endpoint offer =
        end_with(IBV_GID_TYPE_ROCE_V2, 127, GIDS("::ffff:10.1.0.1", "::ffff:10.2.0.1"), true);
    expect_partners(
        &offer, end_with(IBV_GID_TYPE_ROCE_V2, 127, GIDS("::ffff:10.2.0.9", "::ffff:10.1.0.9"), false), "10");
    expect_partners(&offer, end_with(IBV_GID_TYPE_ROCE_V2, 64, GIDS("2001:db8::1"), false), "-");
}

static void infiniband_rails_pair_by_rank_until_that_has_failed(void **state)
{
    (void)state;
    struct endpoint offer = end_with(IBV_GID_TYPE_IB, 64, GIDS("fe80::a:1", "fe80::b:1"), true);
    struct endpoint answer = end_with(IBV_GID_TYPE_IB, 64, GIDS("fe80::b:2", "fe80::a:2"), false);
    expect_partners(&offer, answer, "01");
    offer.rails[0].missed = 1;
    offer.rails[1].missed = 2;
    expect_partners(&offer, answer, "10");
    offer.rails[0].reached = 1;
    expect_partners(&offer, answer, "01");
}

static void a_write_prefers_a_lane_on_its_numa_nodes_and_then_an_idle_one(void **state)
{
    (void)state;
    const struct nearness near = {.ours = 1 << 1, .theirs = 1 << 3};
    size_t near_both = channel_lane_cost((struct link_ends){1, 3}, near, CHANNEL_MAX_IN_FLIGHT - 1);
    size_t near_one = channel_lane_cost((struct link_ends){1, 0}, near, 0);
    size_t near_one_loaded = channel_lane_cost((struct link_ends){0, 3}, near, MIB);
    size_t far = channel_lane_cost((struct link_ends){0, 0}, near, 0);
    assert_true(near_both < near_one && near_one < near_one_loaded && near_one_loaded < far);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(roce_rails_pair_within_their_subnets_only),
        cmocka_unit_test(routed_rails_pair_by_the_nearest_address),
        cmocka_unit_test(infiniband_rails_pair_by_rank_until_that_has_failed),
        cmocka_unit_test(a_write_prefers_a_lane_on_its_numa_nodes_and_then_an_idle_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
