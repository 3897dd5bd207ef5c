/* The edges of carrying a session on to a new connection. */
#include "base/clock.h"
#include "tests/fuzz/sim/host.h"
#include "tests/test.h"

#define LARGE 20000
#define SMALL 100
#define DIRECT (SIM_EXPECTED | SIM_TO_REGISTERED | SIM_FROM_REGISTERED)

static void open_with_lanes(unsigned count)
{
    sim_fabric = (struct sim_fabric){.traits = {.queue_depth = 64, .max_write = 1000}, .lane_count = count};
    sim_open();
}

static void fetch_around_an_unwritable_payload(unsigned lanes, unsigned flags)
{
    open_with_lanes(lanes);
    const struct sim_fetch *before = sim_fetch((struct sim_fetch){.size = LARGE, .flags = flags});
    const struct sim_fetch *unwritable = sim_fetch((struct sim_fetch){.size = LARGE, .flags = flags});
    const struct sim_fetch *after = sim_fetch((struct sim_fetch){.size = LARGE, .flags = DIRECT});
    const struct sim_fetch *small = sim_fetch((struct sim_fetch){.size = SMALL});
    sim_fabric.unwritable_id = unwritable->id;
    sim_settle();
    sim_close();
    assert_int_equal(unwritable->error.code, DTF_UNAVAILABLE);
    assert_contains(unwritable->error.message, "the link broke each time that the payload was written");
    assert_string_equal(before->error.message, "");
    assert_string_equal(after->error.message, "");
    assert_string_equal(small->error.message, "");
}

static void a_payload_that_breaks_every_connection_fails_alone(void **state)
{
    (void)state;
    for (unsigned lanes = 1; lanes <= SIM_MAX_LANES; lanes++) {
        fetch_around_an_unwritable_payload(lanes, DIRECT);
        fetch_around_an_unwritable_payload(lanes, 0);
    }
}

static bool has_cut;

static size_t cut_behind_start(const struct link *sender, uint8_t *frame, size_t size)
{
    if (!has_cut && size > WIRE_HEADER_SIZE && frame[WIRE_HEADER_SIZE] == WIRE_START) {
        assert_ptr_equal(sender, sim_ends[0].plugin->link);
        sim_link_break(sim_ends[1].plugin->link, 0, 0, false);
        /* From here on the host insists on the right bytes again. */
        sim_fabric.forge = NULL;
        has_cut = true;
    }
    return size;
}

static void a_connection_that_loses_the_echo_of_its_start_is_replaced(void **state)
{
    (void)state;
    open_with_lanes(1);
    const struct sim_fetch *fetch = sim_fetch((struct sim_fetch){.size = LARGE, .flags = DIRECT});
    sim_fabric.forge = cut_behind_start;
    sim_link_break(sim_ends[0].plugin->link, 0, 0, true);
    for (int turn = 0; turn < 100 && !has_cut; turn++) {
        sim_now += 10 * NS_PER_MS;
        sim_run(1);
    }
    sim_settle();
    sim_close();
    assert_true(has_cut);
    assert_int_equal(fetch->error.code, DTF_OK);
}

static void pass_seconds(unsigned seconds)
{
    for (unsigned turn = 0; turn < 10 * seconds; turn++) {
        sim_now += 100 * NS_PER_MS;
        sim_run(100);
    }
}

static void a_slow_producer_is_not_a_dead_peer(void **state)
{
    (void)state;
    open_with_lanes(2);
    const struct sim_fetch *fetch = sim_fetch((struct sim_fetch){.size = SMALL, .flags = SIM_HELD});
    pass_seconds(2 * (unsigned)(sim_ends[0].plugin->peer_timeout_ns / NS_PER_S));
    sim_settle();
    sim_close();
    assert_int_equal(fetch->error.code, DTF_OK);
    assert_int_equal(sim_ends[0].connections, 1);
}

static void a_rail_fails_as_one_and_its_slower_lane_is_waited_for(void **state)
{
    (void)state;
    sim_fabric = (struct sim_fabric){
        .traits = {.queue_depth = 64, .max_write = 1000}, .lane_count = 2, .has_one_rail = true};
    sim_open();
    sim_fabric.stalled = LANE_BIT(1);
    sim_link_break(sim_ends[0].plugin->link, 0, 0, true);
    sim_link_break(sim_ends[0].plugin->link, 0, 1, true);
    pass_seconds(1);
    sim_fabric.stalled = 0;
    pass_seconds(10);
    dtf_rail_counters rail = {.struct_size = sizeof rail};
    assert_true(dtf_plugin_v1()->rail_counters(sim_ends[0].peer, 0, &rail));
    assert_int_equal(rail.faults, 1);
    assert_int_equal(sim_ends[0].connections, 2);
    sim_close();
}

/* Breaks the connection under a fetch, and gives how that ended. */
static dtf_error resume_with(void (*forge_offer)(uint8_t *offer, size_t size))
{
    open_with_lanes(1);
    const struct sim_fetch *fetch = sim_fetch((struct sim_fetch){.size = LARGE, .flags = DIRECT});
    sim_fabric.forge_offer = forge_offer;
    sim_link_break(sim_ends[0].plugin->link, 0, 0, true);
    sim_settle();
    sim_close();
    return fetch->error;
}

static void assert_refused(dtf_error error)
{
    assert_int_equal(error.code, DTF_UNAVAILABLE);
    assert_contains(error.message, "it has restarted, or has given the session up");
    assert_int_equal(sim_ends[1].connections, 1);
}

static void change_token(uint8_t *offer, size_t size)
{
    struct reader reader = reader_of(offer, size);
    struct writer writer = writer_of(offer, size);
    struct wire_handshake handshake;
    assert_int_equal(wire_read_handshake(&reader, &handshake, NULL), DTF_OK);
    handshake.token[WIRE_TOKEN_SIZE - 1] ^= 1;
    wire_write_handshake(&writer, &handshake);
}

static void an_offer_to_resume_needs_the_token(void **state)
{
    (void)state;
    assert_refused(resume_with(change_token));
}

static uint8_t kept_offer[DTF_PLUGIN_MAX_HANDSHAKE];

static void keep(uint8_t *offer, size_t size)
{
    memcpy(kept_offer, offer, size);
}

static void replace_with_kept(uint8_t *offer, size_t size)
{
    memcpy(offer, kept_offer, size);
}

static void an_offer_that_a_peer_took_is_refused_once_it_has_restarted(void **state)
{
    (void)state;
    assert_int_equal(resume_with(keep).code, DTF_OK);
    assert_int_equal(sim_ends[1].connections, 2);
    assert_refused(resume_with(replace_with_kept));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_payload_that_breaks_every_connection_fails_alone),
        cmocka_unit_test(a_connection_that_loses_the_echo_of_its_start_is_replaced),
        cmocka_unit_test(a_slow_producer_is_not_a_dead_peer),
        cmocka_unit_test(a_rail_fails_as_one_and_its_slower_lane_is_waited_for),
        cmocka_unit_test(an_offer_to_resume_needs_the_token),
        cmocka_unit_test(an_offer_that_a_peer_took_is_refused_once_it_has_restarted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
