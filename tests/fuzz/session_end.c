/* What the sender's host is told of its replies when a session ends. The time stands still in sim_run, so a
 * connection that is closing stays so until sim_settle. */
#include "base/macros.h"
#include "tests/fuzz/sim/host.h"
#include "tests/test.h"

#define TURNS 100
#define RECEIVER 0
#define SENDER 1

static const size_t sizes[] = {0, 100, 20000};

static const struct sim_fetch *open_with_a_held_request(size_t size, unsigned flags)
{
    sim_fabric = (struct sim_fabric){.traits = {.queue_depth = 64, .max_write = 1000}, .lane_count = 1};
    sim_open();
    const struct sim_fetch *fetch =
        sim_fetch((struct sim_fetch){.end = RECEIVER, .size = size, .flags = flags | SIM_HELD});
    sim_run(TURNS);
    assert_int_equal(fetch->requests, 1);
    return fetch;
}

static void expect_prompt_cancel(unsigned closing_end, lane_set stalled)
{
    const struct sim_fetch *fetch = open_with_a_held_request(100, 0);
    sim_fabric.stalled = stalled;
    sim_close_end(closing_end);
    sim_run(TURNS);
    bool was_cancelled = fetch->request_cancelled;
    sim_reply(0);
    sim_run(TURNS);
    dtf_code outcome = fetch->outcome;
    sim_settle();
    sim_close();
    assert_true(was_cancelled);
    assert_int_equal(outcome, DTF_CANCELLED);
}

static void an_unanswered_request_is_cancelled_while_the_bye_is_still_unsent(void **state)
{
    (void)state;
    expect_prompt_cancel(SENDER, LANE_BIT(0));
}

static void an_unanswered_request_is_cancelled_while_the_connection_closes(void **state)
{
    (void)state;
    expect_prompt_cancel(SENDER, 0);
    expect_prompt_cancel(RECEIVER, 0);
}

/* With `turns` of 0, the loop gets the reply and the close together. */
static dtf_code close_behind_a_reply(size_t size, unsigned flags, unsigned turns)
{
    const struct sim_fetch *fetch = open_with_a_held_request(size, flags);
    sim_fabric.stalled = LANE_BIT(0);
    sim_reply(0);
    sim_run(turns);
    sim_close_end(SENDER);
    sim_close();
    return fetch->outcome;
}

static void a_reply_that_was_never_sent_is_reported_as_not_taken(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_int_equal(close_behind_a_reply(sizes[i], 0, 0), DTF_CANCELLED);
        assert_int_equal(close_behind_a_reply(sizes[i], SIM_EXPECTED | SIM_TO_REGISTERED, 0), DTF_CANCELLED);
    }
}

static void a_reply_that_was_sent_fails_with_the_sessions_error(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_int_equal(close_behind_a_reply(sizes[i], 0, TURNS), DTF_ABORTED);
        assert_int_equal(close_behind_a_reply(sizes[i], SIM_EXPECTED | SIM_TO_REGISTERED, TURNS),
                         DTF_ABORTED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unanswered_request_is_cancelled_while_the_bye_is_still_unsent),
        cmocka_unit_test(an_unanswered_request_is_cancelled_while_the_connection_closes),
        cmocka_unit_test(a_reply_that_was_never_sent_is_reported_as_not_taken),
        cmocka_unit_test(a_reply_that_was_sent_fails_with_the_sessions_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
