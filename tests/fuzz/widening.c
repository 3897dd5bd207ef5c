/* A live connection that gains lanes, and payloads that are registered in pieces. */
#include "base/clock.h"
#include "plugin/transfer/peer_private.h"
#include "tests/fuzz/sim/host.h"
#include "tests/test.h"

#define DIRECT (SIM_EXPECTED | SIM_TO_REGISTERED | SIM_FROM_REGISTERED)
#define ALL_LANES (LANE_BIT(SIM_MAX_LANES) - 1)

static void open_rails(void)
{
    sim_fabric = (struct sim_fabric){.traits = {.queue_depth = 64,
                                                .max_write = 100000,
                                                .registers_in_place = true,
                                                .most_pinned = 2 * MIB,
                                                .has_rails = true},
                                     .lane_count = SIM_MAX_LANES};
    sim_open();
}

static void pass_seconds(unsigned seconds)
{
    for (unsigned turn = 0; turn < 10 * seconds; turn++) {
        sim_now += 100 * NS_PER_MS;
        sim_run(100);
    }
}

static void expect_lanes(lane_set lanes, uint64_t reconnects)
{
    for (unsigned end = 0; end < 2; end++) {
        assert_int_equal(sim_ends[end].peer->current->lanes, lanes);
        assert_int_equal(sim_ends[end].peer->base.counters.reconnects, reconnects);
    }
}

static void lanes_join_without_a_reconnection_once_either_end_has_fetched_enough(void **state)
{
    (void)state;
    for (unsigned end = 0; end < 2; end++) {
        open_rails();
        for (int i = 0; i < 40; i++)
            sim_fetch((struct sim_fetch){.end = end, .size = 60000, .flags = DIRECT});
        sim_settle();
        pass_seconds(1);
        expect_lanes(1, 0);
        sim_fetch((struct sim_fetch){.end = end, .size = SIM_MAX_SIZE, .flags = DIRECT});
        sim_settle();
        expect_lanes(ALL_LANES, 0);
        sim_close();
    }
}

static void a_lane_that_is_silent_is_left_out_and_tried_again_alone(void **state)
{
    (void)state;
    open_rails();
    sim_fabric.stalled = LANE_BIT(1);
    sim_fetch((struct sim_fetch){.size = SIM_MAX_SIZE, .flags = DIRECT});
    pass_seconds(5);
    expect_lanes(ALL_LANES & ~LANE_BIT(1), 0);
    sim_fabric.stalled = 0;
    pass_seconds(30);
    expect_lanes(ALL_LANES, 0);
    sim_close();
}

/* The host checks every byte, and the link every key and its rail. */
static void a_lane_may_break_at_any_turn_of_a_widening(void **state)
{
    (void)state;
    for (unsigned step = 0; step < 2 * SIM_MAX_LANES * 30; step++) {
        open_rails();
        const struct sim_fetch *fetches[4];
        for (unsigned i = 0; i < COUNT_OF(fetches); i++)
            fetches[i] = sim_fetch(
                (struct sim_fetch){.end = i % 2, .size = SIM_MAX_SIZE, .flags = i < 3 ? 0 : DIRECT});
        sim_run(step / (2 * SIM_MAX_LANES));
        sim_link_break(sim_ends[step % 2].plugin->link, 0, step / 2 % SIM_MAX_LANES, true);
        sim_settle();
        sim_close();
        for (unsigned i = 0; i < COUNT_OF(fetches); i++)
            assert_int_equal(fetches[i]->error.code, DTF_OK);
    }
}

static void payloads_wait_for_room_to_be_registered_and_are_not_copied(void **state)
{
    (void)state;
    open_rails();
    for (int i = 0; i < 12; i++)
        sim_fetch((struct sim_fetch){.size = SIM_MAX_SIZE});
    sim_run(6);
    sim_cancel(7);
    sim_settle();
    for (unsigned end = 0; end < 2; end++) {
        assert_int_equal(sim_ends[end].peer->base.counters.copied_bytes, 0);
        assert_int_equal(sim_ends[end].plugin->pinned_bytes, 0);
    }
    sim_close();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lanes_join_without_a_reconnection_once_either_end_has_fetched_enough),
        cmocka_unit_test(a_lane_that_is_silent_is_left_out_and_tried_again_alone),
        cmocka_unit_test(a_lane_may_break_at_any_turn_of_a_widening),
        cmocka_unit_test(payloads_wait_for_room_to_be_registered_and_are_not_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
