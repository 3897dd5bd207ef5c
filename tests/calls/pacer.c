#include "tests/test.h"

#include "control/transfer/grpc/pacer.h"

#define BURST (3 * PACER_WINDOW)

static void a_burst_goes_a_window_at_a_time_and_holds_up_no_other_receiver(void **state)
{
    (void)state;
    static struct turn turns[BURST], other, unpaced;
    struct pacer pacer;
    pacer_init(&pacer);
    for (int i = 0; i < BURST; i++)
        assert_int_equal(pacer_enter(&pacer, bytes_of("worker:0"), &turns[i]), i < PACER_WINDOW);
    assert_true(pacer_enter(&pacer, bytes_of("worker:1"), &other));
    assert_null(pacer_leave(&pacer, &other));
    assert_null(pacer_leave(&pacer, &unpaced));
    for (int i = 0; i < BURST; i++)
        assert_ptr_equal(pacer_leave(&pacer, &turns[i]),
                         i + PACER_WINDOW < BURST ? &turns[i + PACER_WINDOW] : NULL);
    assert_int_equal(pacer.lines.count, 0);
    pacer_free(&pacer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_goes_a_window_at_a_time_and_holds_up_no_other_receiver)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
