#include "base/suggest.h"

#include "tests/test.h"

static const char *const names[] = {"cluster", "task", "transports", "fallback"};

static void the_nearest_name_wins_in_any_case(void **state)
{
    (void)state;
    assert_string_equal(suggest_nearest("transport", names, 4), "transports");
    assert_string_equal(suggest_nearest("tsak", names, 4), "task");
    assert_string_equal(suggest_nearest("FALL_BACK", names, 4), "fallback");
}

static void empty_and_long_input_is_safe(void **state)
{
    (void)state;
    char word[1000] = "cluster";
    memset(word + 7, '#', sizeof word - 8);
    assert_string_equal(suggest_nearest(word, names, 4), "cluster");
    assert_string_equal(suggest_nearest("", names, 4), "task");
    assert_null(suggest_nearest("task", names, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_nearest_name_wins_in_any_case),
        cmocka_unit_test(empty_and_long_input_is_safe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
