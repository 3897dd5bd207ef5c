#include "base/error.h"

#include "tests/test.h"

static void a_message_is_one_line_and_may_wrap_itself(void **state)
{
    (void)state;
    dtf_error error;
    assert_int_equal(error_set(&error, DTF_ABORTED, "a\n%s", "b\x1b"), DTF_ABORTED);
    error_format(&error, DTF_INTERNAL, "fetch: %s!", error.message);
    assert_int_equal(error.code, DTF_INTERNAL);
    assert_string_equal(error.message, "fetch: a b !");
}

static void a_copy_is_terminated_and_may_go_nowhere(void **state)
{
    (void)state;
    dtf_error unterminated = {.code = DTF_DATA_LOSS};
    memset(unterminated.message, 'x', sizeof unterminated.message);
    dtf_error copy;
    assert_int_equal(error_copy(&copy, &unterminated), DTF_DATA_LOSS);
    assert_int_equal(strlen(copy.message), DTF_ERROR_MESSAGE_SIZE - 1);
    assert_int_equal(error_copy(NULL, &copy), DTF_DATA_LOSS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_is_one_line_and_may_wrap_itself),
        cmocka_unit_test(a_copy_is_terminated_and_may_go_nowhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
