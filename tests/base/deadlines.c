#include "base/deadlines.h"

#include "base/clock.h"
#include "tests/test.h"

#include <stdlib.h>

#define COUNT 500

static void nothing_pops_before_it_is_due(void **state)
{
    (void)state;
    struct deadlines heap = {0};
    struct deadline deadline = {0};
    deadlines_remove(&heap, &deadline);
    assert_int_equal(deadlines_next(&heap), CLOCK_NEVER);
    assert_true(deadlines_set(&heap, &deadline, 10));
    assert_null(deadlines_pop_due(&heap, 9));
    assert_ptr_equal(deadlines_pop_due(&heap, 10), &deadline);
    assert_null(deadlines_pop_due(&heap, CLOCK_NEVER));
    deadlines_free(&heap);
}

static void order_holds_through_moves_and_removals(void **state)
{
    (void)state;
    struct deadlines heap = {0};
    struct deadline deadlines[COUNT] = {0};
    bool set[COUNT] = {0};
    unsigned seed = 1;
    for (int step = 0; step < 10 * COUNT; step++) {
        int i = rand_r(&seed) % COUNT;
        set[i] = rand_r(&seed) % 4 != 0;
        if (set[i])
            assert_true(deadlines_set(&heap, &deadlines[i], (uint64_t)rand_r(&seed) % 1000));
        else
            deadlines_remove(&heap, &deadlines[i]);
    }
    uint64_t last = 0;
    for (struct deadline *due; (due = deadlines_pop_due(&heap, deadlines_next(&heap))); last = due->at) {
        assert_true(due->at >= last && set[due - deadlines]);
        set[due - deadlines] = false;
    }
    assert_null(memchr(set, true, sizeof set));
    deadlines_free(&heap);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_pops_before_it_is_due),
        cmocka_unit_test(order_holds_through_moves_and_removals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
