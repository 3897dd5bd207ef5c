/* Each reduction of each dtype between two ranks, against arithmetic in doubles. */
#include "tests/collective/party.h"

#include <math.h>
#include <stdlib.h>

#define HALVES INT64_C(65536)

static int setup(void **state)
{
    (void)state;
    party_start(2, 2);
    party_group(2, NULL);
    return 0;
}

/* The result is at an odd address, which no loop may mind. */
static void reduce(dtf_dtype dtype, dtf_reduction reduction, void *a, void *b, int64_t count, void *result)
{
    dtf_tensor first = vector_of(dtype, a, &count);
    char *outputs = malloc(2 * first.size + 1);
    party_reduce(0, REDUCE(.reduction = reduction, .output = outputs + 1), first);
    party_reduce(1, REDUCE(.reduction = reduction, .output = outputs + 1 + first.size),
                 vector_of(dtype, b, &count));
    party_succeeds(2);
    assert_true(memcmp(outputs + 1, outputs + 1 + first.size, first.size) == 0);
    memcpy(result, outputs + 1, first.size);
    free(outputs);
}

static double exactly(dtf_reduction reduction, double a, double b)
{
    if (reduction == DTF_REDUCE_SUM || isnan(a) || isnan(b))
        return a + b;
    bool below = a < b || (a == b && signbit(a));
    return below == (reduction == DTF_REDUCE_MIN) ? a : b;
}

static void assert_same(double got, double expected, double a, double b)
{
    if (isnan(expected) ? !isnan(got) : got != expected || !signbit(got) != !signbit(expected))
        fail_msg("%a and %a gave %a, not %a", a, b, got, expected);
}

struct half_type {
    dtf_dtype dtype;
    int fraction_bits, bias;
};

static double value_of(const struct half_type *type, unsigned bits)
{
    unsigned one = 1U << type->fraction_bits;
    unsigned fraction = bits % one;
    int exponent = (int)((bits & INT16_MAX) / one);
    double size = exponent > 2 * type->bias ? (fraction != 0 ? NAN : INFINITY)
                                            : ldexp(fraction + (exponent > 0 ? one : 0),
                                                    MAX(exponent, 1) - type->bias - type->fraction_bits);
    return bits > INT16_MAX ? -size : size;
}

static double rounded(const struct half_type *type, double value)
{
    if (!isfinite(value) || value == 0)
        return value;
    int last_bit = MAX(ilogb(value), 1 - type->bias) - type->fraction_bits;
    value = ldexp(rint(ldexp(value, -last_bit)), last_bit);
    return ilogb(value) > type->bias ? copysign(INFINITY, value) : value;
}

/* Every value meets a random one, one of a like size, its negative, and zero. */
static void check_half_type(const struct half_type *type)
{
    static uint16_t a[4 * HALVES], b[4 * HALVES], result[4 * HALVES];
    fill(b, sizeof b, 1);
    for (size_t i = 0; i < HALVES; i++) {
        a[i] = a[i + HALVES] = a[i + 2 * HALVES] = a[i + 3 * HALVES] = (uint16_t)i;
        b[i + HALVES] = (uint16_t)(i ^ (b[i + HALVES] & 0x8fff));
        b[i + 2 * HALVES] = (uint16_t)(i ^ 0x8000);
        b[i + 3 * HALVES] = 0;
    }
    for (dtf_reduction reduction = DTF_REDUCE_SUM; reduction <= DTF_REDUCE_MAX; reduction++) {
        reduce(type->dtype, reduction, a, b, 4 * HALVES, result);
        for (size_t i = 0; i < 4 * HALVES; i++) {
            double x = value_of(type, a[i]);
            double y = value_of(type, b[i]);
            assert_same(value_of(type, result[i]), rounded(type, exactly(reduction, x, y)), x, y);
        }
    }
}

static void float16_rounds_to_nearest_even(void **state)
{
    (void)state;
    check_half_type(&(struct half_type){DTF_FLOAT16, 10, 15});
}

static void bfloat16_rounds_to_nearest_even(void **state)
{
    (void)state;
    check_half_type(&(struct half_type){DTF_BFLOAT16, 7, 127});
}

static void floats_keep_nan_infinity_and_the_sign_of_zero(void **state)
{
    (void)state;
    static const float values[] = {NAN,  -NAN,  INFINITY, -INFINITY, 0.0F,  -0.0F,
                                   1.5F, -1.5F, -7,       3e38F,     1e-44F};
    enum {
        KINDS = COUNT_OF(values),
        COUNT = KINDS * KINDS
    };
    float a[COUNT], b[COUNT], result[COUNT];
    double wide_a[COUNT], wide_b[COUNT], wide_result[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        wide_a[i] = a[i] = values[i / KINDS];
        wide_b[i] = b[i] = values[i % KINDS];
    }
    for (dtf_reduction reduction = DTF_REDUCE_SUM; reduction <= DTF_REDUCE_MAX; reduction++) {
        reduce(DTF_FLOAT32, reduction, a, b, COUNT, result);
        reduce(DTF_FLOAT64, reduction, wide_a, wide_b, COUNT, wide_result);
        for (size_t i = 0; i < COUNT; i++) {
            assert_same(result[i], (float)exactly(reduction, a[i], b[i]), a[i], b[i]);
            assert_same(wide_result[i], exactly(reduction, a[i], b[i]), a[i], b[i]);
        }
    }
}

static void integers_are_signed_and_their_sums_wrap(void **state)
{
    (void)state;
    static const int32_t expected[][3] = {{INT32_MIN, INT32_MAX, -2}, {1, INT32_MIN, -5}, {INT32_MAX, -1, 3}};
    static const int64_t wide_expected[][3] = {
        {INT64_MIN, INT64_MAX, -2}, {1, INT64_MIN, -5}, {INT64_MAX, -1, 3}};
    for (dtf_reduction reduction = DTF_REDUCE_SUM; reduction <= DTF_REDUCE_MAX; reduction++) {
        int32_t result[3];
        int64_t wide_result[3];
        reduce(DTF_INT32, reduction, (int32_t[]){INT32_MAX, -1, -5}, (int32_t[]){1, INT32_MIN, 3}, 3, result);
        reduce(DTF_INT64, reduction, (int64_t[]){INT64_MAX, -1, -5}, (int64_t[]){1, INT64_MIN, 3}, 3,
               wide_result);
        assert_memory_equal(result, expected[reduction], sizeof result);
        assert_memory_equal(wide_result, wide_expected[reduction], sizeof wide_result);
    }
}

int main(int argc, char **argv)
{
    team_main(argc, argv, NULL, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float16_rounds_to_nearest_even),
        cmocka_unit_test(bfloat16_rounds_to_nearest_even),
        cmocka_unit_test(floats_keep_nan_infinity_and_the_sign_of_zero),
        cmocka_unit_test(integers_are_signed_and_their_sums_wrap),
    };
    return cmocka_run_group_tests(tests, setup, party_teardown);
}
