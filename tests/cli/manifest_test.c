#include "tests/test.h"

#include "base/macros.h"
#include "cli/manifest.h"

#include <stdio.h>
#include <stdlib.h>

#define INSTANCE "0123456789abcdef"
#define FOLDER(files) "{\"version\":1,\"instance\":\"" INSTANCE "\",\"folder\":true,\"files\":[" files "]}"
#define ENTRY(path, size, header) "{\"path\":\"" path "\",\"size\":" #size ",\"header_size\":" #header "}"

static void assert_refused(const char *text, const char *cause)
{
    struct checkpoint checkpoint = {0};
    dtf_error error = {0};
    dtf_code code = manifest_decode(text, strlen(text), &checkpoint, &error);
    checkpoint_free(&checkpoint);
    assert_contains(error.message, cause);
    assert_int_equal(code, DTF_DATA_LOSS);
}

static void a_checkpoint_survives_the_round_trip(void **state)
{
    (void)state;
    struct checkpoint sent = {.is_folder = true, .instance = INSTANCE};
    struct checkpoint received = {0};
    dtf_error error;
    char *text;
    assert_int_equal(checkpoint_add_file(&sent, "unet.json", 0, 0, &error), DTF_OK);
    assert_int_equal(checkpoint_add_file(&sent, "unet/a.safetensors", 5 * GIB, 80, &error), DTF_OK);
    assert_int_equal(manifest_encode(&sent, &text, &error), DTF_OK);
    assert_int_equal(manifest_decode(text, strlen(text), &received, &error), DTF_OK);
    assert_true(received.is_folder);
    assert_int_equal(received.file_count, 2);
    assert_string_equal(received.files[1].path, "unet/a.safetensors");
    assert_string_equal(received.files[1].head_name, "__dtf__/" INSTANCE "/1");
    assert_int_equal(checkpoint_totals(&received).tensor_bytes, 5 * GIB - 80);
    free(text);
    checkpoint_free(&sent);
    checkpoint_free(&received);
}

static void no_path_leads_out_of_the_folder_or_hides_in_it(void **state)
{
    (void)state;
    static const char *const paths[] = {
        "",     "/a", "..",       "../a",          "a/../../b",        "a/..", ".", "./a",
        "a//b", "a/", ".profile", "a/.git/config", "1/2/3/4/5/6/7/8/9"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        char text[256];
        snprintf(text, sizeof text, FOLDER(ENTRY("%s", 16, 16)), paths[i]);
        assert_refused(text, "unsafe path");
    }
    assert_refused(FOLDER(ENTRY("a\\u0000/../..", 16, 16)), "bad manifest");
}

static void paths_may_not_collide(void **state)
{
    (void)state;
    assert_refused(FOLDER(ENTRY("a", 16, 16) "," ENTRY("a", 1, 0)), "collides");
    assert_refused(FOLDER(ENTRY("a", 16, 16) "," ENTRY("a/b", 1, 0)), "collides");
    assert_refused(FOLDER(ENTRY("a/b", 16, 16) "," ENTRY("a", 1, 0)), "collides");
}

static void sizes_are_bounded(void **state)
{
    (void)state;
    assert_refused(FOLDER(ENTRY("a", -1, 16)), "can't have");
    assert_refused(FOLDER(ENTRY("a", 16, -1)), "can't have");
    assert_refused(FOLDER(ENTRY("a", 16, 17)), "can't have");
    assert_refused(FOLDER(ENTRY("a", 67108865, 0)), "can't have");
    assert_refused(FOLDER(ENTRY("a", 300000000, 300000000)), "headers take at most");
}

static void anything_else_is_refused(void **state)
{
    (void)state;
    assert_refused("", "bad manifest");
    assert_refused("{\"version\":2}", "same release");
    assert_refused("{\"version\":1,\"instance\":\"x\",\"folder\":true,\"files\":[]}", "hex digits");
    assert_refused(FOLDER(""), "0 files");
    assert_refused(FOLDER("7"), "Expected object");
    assert_refused(FOLDER(ENTRY("a", 1, 0)), "no safetensors file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_checkpoint_survives_the_round_trip),
        cmocka_unit_test(no_path_leads_out_of_the_folder_or_hides_in_it),
        cmocka_unit_test(paths_may_not_collide),
        cmocka_unit_test(sizes_are_bounded),
        cmocka_unit_test(anything_else_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
