/* The slicing of tensors too large to send in a test. */
#include "control/collective/plan.h"

#include "tests/test.h"

#include <sys/mman.h>

static void slices_tile_a_tensor_of_more_than_four_billion_elements(void **state)
{
    (void)state;
    const struct signature signature = {.type = COLLECTIVE_ALL_REDUCE, .dtype = DTF_FLOAT16};
    struct plan plan = {.rank = 0, .size = 5, .bytes = 2 * (((size_t)1 << 32) + 7)};
    plan.input = plan.output = mmap(NULL, plan.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(plan.input != MAP_FAILED);
    plan_begin(&plan, &signature);
    const char *next = plan.input;
    for (uint64_t round = 0; round < plan.rounds; round++) {
        for (plan.rank = 0; plan.rank < plan.size; plan.rank++) {
            struct span first = plan_source(&plan, round, 0);
            assert_ptr_equal(first.data, next);
            assert_in_range(first.size, 1, PLAN_SLICE);
            next += first.size;
        }
    }
    assert_ptr_equal(next, plan.input + plan.bytes);
    munmap(plan.input, plan.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slices_tile_a_tensor_of_more_than_four_billion_elements)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
