/* The slices that a peer names. */
#include "host/model/lattice.h"

#include "base/macros.h"
#include "base/names.h"
#include "tests/test.h"

static void a_slice_is_read_as_it_was_written(void **state)
{
    (void)state;
    struct lattice sent = {.start = 100, .run = 4, .rank = 2, .axes = {{3, 10}, {2, 50}}}, got;
    char text[LATTICE_TEXT_SIZE];
    uint64_t extent, left;
    lattice_format(&sent, text);
    assert_true(lattice_parse(bytes_of(text), &got, &extent));
    assert_int_equal(extent, 74);
    assert_int_equal(lattice_size(&got), 24);
    assert_int_equal(lattice_locate(&got, 17, &left), 161);
    assert_int_equal(left, 3);
    assert_int_equal(lattice_count_before(&got, 145), 12);
}

static void one_that_could_leave_its_extent_is_refused(void **state)
{
    (void)state;
    const char *const wrong[] = {"",
                                 "/0",
                                 "/0/0",
                                 "/0/4/2",
                                 "/0/4/0/8",
                                 "/0/4/2/3",
                                 "/0/4/2/0",
                                 "/0/-1",
                                 "/0/4/4000000000000000/4",
                                 "/0/4x",
                                 "/0/1/1/1/1/1/1/1/1/1/1/1/1/1/1/1/1/1"};
    struct lattice lattice;
    uint64_t extent;
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(lattice_parse(bytes_of(wrong[i]), &lattice, &extent));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slice_is_read_as_it_was_written),
        cmocka_unit_test(one_that_could_leave_its_extent_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
