#include "tests/test.h"

#include "control/models/window.h"

#define CAPACITY 1024
#define PIECES 5000

static void a_full_window_waits_for_a_release(void **state)
{
    (void)state;
    struct window window = {.capacity = CAPACITY};
    struct window_place first;
    struct window_place next;
    assert_true(window_take(&window, CAPACITY / 2, &first));
    assert_true(window_take(&window, CAPACITY / 2, &next));
    assert_false(window_take(&window, 1, &next));
    window_release(&window, &first);
    assert_true(window_take(&window, 1, &next));
    assert_int_equal(next.offset, 0);
}

static void places_in_use_never_overlap_or_wrap(void **state)
{
    (void)state;
    static struct window_place places[PIECES];
    static uint64_t sizes[PIECES];
    struct window window = {.capacity = CAPACITY};
    size_t oldest = 0;
    for (size_t i = 0; i < PIECES; i++) {
        sizes[i] = i * 7919 % (CAPACITY / 2 + 1);
        while (!window_take(&window, sizes[i], &places[i])) {
            assert_true(oldest < i);
            window_release(&window, &places[oldest++]);
        }
        assert_int_equal(places[i].offset % WINDOW_ALIGNMENT, 0);
        assert_true(places[i].offset + sizes[i] <= CAPACITY);
        for (size_t j = oldest; j < i; j++)
            assert_true(places[j].offset + sizes[j] <= places[i].offset ||
                        places[i].offset + sizes[i] <= places[j].offset);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_window_waits_for_a_release),
        cmocka_unit_test(places_in_use_never_overlap_or_wrap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
