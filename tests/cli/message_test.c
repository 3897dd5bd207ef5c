#include "tests/test.h"

#include "cli/message.h"

#include <stdlib.h>

static void assert_shown_as(const char *text, const char *expected)
{
    char *shown;
    size_t size;
    FILE *stream = open_memstream(&shown, &size);
    message_write_escaped(stream, text);
    fclose(stream);
    assert_string_equal(shown, expected);
    free(shown);
}

static void text_in_any_script_is_shown_as_it_is(void **state)
{
    (void)state;
    assert_shown_as("poids é 重み 🙂", "poids é 重み 🙂");
}

static void control_characters_are_escaped(void **state)
{
    (void)state;
    assert_shown_as("\033[2J\n\x7f", "\\x1b[2J\\x0a\\x7f");
    assert_shown_as("\xc2\x9b", "\\xc2\\x9b");
    assert_shown_as("\xe2\x80\xa8", "\\xe2\\x80\\xa8");
}

static void broken_utf8_is_escaped(void **state)
{
    (void)state;
    assert_shown_as("\xe9\x87", "\\xe9\\x87");
    assert_shown_as("\xc0\xaf", "\\xc0\\xaf");
    assert_shown_as("\xed\xa0\x80\xff", "\\xed\\xa0\\x80\\xff");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_in_any_script_is_shown_as_it_is),
        cmocka_unit_test(control_characters_are_escaped),
        cmocka_unit_test(broken_utf8_is_escaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
