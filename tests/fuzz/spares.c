/* A sender keeps the memory of a crowd of requests while such crowds come, and frees the excess afterwards.
 */
#include "base/clock.h"
#include "tests/fuzz/sim/host.h"
#include "tests/test.h"

#include <malloc.h>

#define KEPT 8192
#define EXCESS 1000
#define PERIOD_S 30
/* The simulated loop takes quadratic time over commands that are submitted together. */
#define BATCH 64
#define TURNS 100
#define LEAST_REQUEST_SIZE 128
#define MOST_REQUEST_SIZE 2048

/* A sanitizer has its own heap, which mallinfo2 doesn't see. */
size_t sanitizer_heap(void) __asm__("__sanitizer_get_current_allocated_bytes") __attribute__((weak));

static size_t heap_in_use(void)
{
    return sanitizer_heap ? sanitizer_heap() : mallinfo2().uordblks;
}

static void wait_seconds(unsigned seconds)
{
    while (seconds-- > 0) {
        sim_now += NS_PER_S;
        sim_run(TURNS);
    }
}

static size_t freed_within(unsigned seconds)
{
    size_t before = heap_in_use();
    wait_seconds(seconds);
    size_t after = heap_in_use();
    return before > after ? before - after : 0;
}

/* The sender has all of the requests before it answers the first. */
static void fetch_in_a_crowd(void)
{
    static struct sim_fetch copies[KEPT + EXCESS - 1];
    struct sim_fetch *first = sim_fetch((struct sim_fetch){.size = 4, .flags = SIM_EXPECTED | SIM_HELD});
    for (unsigned i = 0; i < KEPT + EXCESS - 1; i++) {
        sim_fetch_again(first, &copies[i]);
        if (i % BATCH == 0)
            sim_run(TURNS);
    }
    sim_run(TURNS);
    assert_int_equal(first->requests, KEPT + EXCESS);
    for (unsigned i = 0; i < KEPT + EXCESS; i++) {
        sim_reply(0);
        if (i % BATCH == 0)
            sim_run(TURNS);
    }
    sim_settle();
}

static void open_with_a_crowd(void)
{
    sim_fabric = (struct sim_fabric){.traits = {.queue_depth = 64, .max_write = 1000}, .lane_count = 1};
    sim_open();
    fetch_in_a_crowd();
}

static void spares_stay_while_crowds_come_and_the_excess_goes_afterwards(void **state)
{
    (void)state;
    open_with_a_crowd();
    /* The first period has needed them, and the second is not over. */
    assert_in_range(freed_within(PERIOD_S * 3 / 2), 0, MOST_REQUEST_SIZE);
    fetch_in_a_crowd();
    assert_in_range(freed_within(PERIOD_S * 3 / 2), 0, MOST_REQUEST_SIZE);
    assert_in_range(freed_within(PERIOD_S), EXCESS * LEAST_REQUEST_SIZE, EXCESS * MOST_REQUEST_SIZE);
    assert_in_range(freed_within(4 * PERIOD_S), 0, MOST_REQUEST_SIZE);
    sim_close();
}

static void a_session_that_ends_with_excess_spares_leaves_no_timer(void **state)
{
    (void)state;
    open_with_a_crowd();
    /* The simulated loop refuses to stop while a timer is set. */
    sim_close();
    assert_true(sim_ends[1].closed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spares_stay_while_crowds_come_and_the_excess_goes_afterwards),
        cmocka_unit_test(a_session_that_ends_with_excess_spares_leaves_no_timer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
