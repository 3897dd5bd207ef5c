#include "perf/payload.h"
#include "tests/test.h"

#define SIZE 1003

static char buffer[SIZE + PAYLOAD_SLACK];

static int fill(void **state)
{
    (void)state;
    payload_fill(buffer, sizeof buffer);
    return 0;
}

static void every_step_passes_with_its_own_bytes(void **state)
{
    (void)state;
    dtf_error error;
    for (uint64_t step = 0; step < 2 * PAYLOAD_OFFSETS; step++)
        for (size_t size = 1; size <= SIZE; size += 167)
            assert_int_equal(payload_check(buffer + payload_offset(step), size, step, &error), DTF_OK);
}

static void the_bytes_of_another_step_fail(void **state)
{
    (void)state;
    dtf_error error;
    for (uint64_t step = 1; step < PAYLOAD_OFFSETS; step++) {
        assert_int_equal(payload_check(buffer, SIZE, step, &error), DTF_DATA_LOSS);
        assert_int_equal(payload_check(buffer, 2, step, &error), DTF_DATA_LOSS);
    }
}

static void one_wrong_bit_fails_wherever_it_is(void **state)
{
    (void)state;
    dtf_error error;
    for (size_t at = 0; at < SIZE; at++) {
        buffer[at] ^= 1;
        assert_int_equal(payload_check(buffer, SIZE, 0, &error), DTF_DATA_LOSS);
        buffer[at] ^= 1;
    }
    assert_contains(error.message, "byte 1000 of 1003");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_step_passes_with_its_own_bytes),
        cmocka_unit_test(the_bytes_of_another_step_fail),
        cmocka_unit_test(one_wrong_bit_fails_wherever_it_is),
    };
    return cmocka_run_group_tests(tests, fill, NULL);
}
