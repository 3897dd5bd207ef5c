/* What a puller makes of a manifest, which it can't trust. */
#include "tests/test.h"

#include "base/macros.h"
#include "base/names.h"
#include "control/checkpoint/layout.h"

#include <stdio.h>

struct received {
    struct manifest manifest;
    struct left_out rules;
    struct layout layout;
    dtf_error error;
};

/* Each line of `lines` is a path in a folder. One that ends in '/' is a folder. */
static dtf_code receive_folder(struct received *got, const char *lines)
{
    *got = (struct received){0};
    manifest_add(&got->manifest, &(struct manifest_item){.kind = MANIFEST_FOLDER, .name = "."});
    char copy[1024], *rest = copy;
    snprintf(copy, sizeof copy, "%s", lines);
    for (char *path; (path = strsep(&rest, "\n"));) {
        bool is_folder = path_has_suffix(path, "/");
        path[strlen(path) - is_folder] = '\0';
        manifest_add(&got->manifest,
                     &(struct manifest_item){
                         .kind = is_folder ? MANIFEST_FOLDER : MANIFEST_FILE, .name = path, .mode = 07777});
    }
    dtf_code code = manifest_index(&got->manifest, &got->error);
    return code ? code : layout_make(&got->manifest, &got->rules, &got->layout, &got->error);
}

static void discard(struct received *got)
{
    layout_free(&got->layout);
    left_out_free(&got->rules);
    manifest_free(&got->manifest);
}

static void paths_that_lead_elsewhere_or_collide_are_refused(void **state)
{
    (void)state;
    const char *const folders[] = {
        "/etc/passwd", "..",  "../x",   "../\n../x", "a/\na/../b", "a/\na//b", "",        ".",
        "./\n./x",     "a/b", "a\na/b", "a\na",      "a/\na",      "b\na",     "a/\na/.", "/\n/x"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        struct received got;
        if (receive_folder(&got, folders[i]) != DTF_DATA_LOSS)
            fail_msg("accepted: %s", folders[i]);
        assert_contains(got.error.message, "unsafe");
        discard(&got);
    }
}

static void names_that_are_left_out_are_never_accepted(void **state)
{
    (void)state;
    struct received got;
    assert_int_equal(
        receive_folder(&got, ".env.local\n.git/\n.git/config\n.gitignore\na/\na/.ssh/\na/.ssh/id\na.b"),
        DTF_OK);
    for (size_t i = 1; i < got.layout.count; i++) {
        const struct target *target = &got.layout.targets[i];
        bool is_wanted =
            !strcmp(target->path, ".gitignore") || !strcmp(target->path, "a") || !strcmp(target->path, "a.b");
        assert_int_equal(target->left_out, !is_wanted);
        assert_int_equal(target->mode, 0777);
    }
    assert_int_equal(got.layout.count, 9);
    discard(&got);
}

static dtf_code index_pair(struct manifest_item first, struct manifest_item second, size_t cut)
{
    struct manifest manifest = {0};
    first.name = second.name = "x";
    manifest_add(&manifest, &first);
    manifest_add(&manifest, &second);
    manifest.size -= cut;
    dtf_code code = manifest_index(&manifest, NULL);
    manifest_free(&manifest);
    return code;
}

static void records_must_fit_together(void **state)
{
    (void)state;
    const struct manifest_item file = {.kind = MANIFEST_FILE, .size = 10}, tensor = {.kind = MANIFEST_TENSOR};
    struct manifest_item inside = {.kind = MANIFEST_FILE_TENSOR, .size = 4, .offset = 6};
    assert_int_equal(index_pair(file, inside, 0), DTF_OK);
    assert_int_equal(index_pair(file, inside, 1), DTF_DATA_LOSS);
    assert_int_equal(index_pair(tensor, inside, 0), DTF_DATA_LOSS);
    assert_int_equal(index_pair(file, file, 0), DTF_DATA_LOSS);
    assert_int_equal(index_pair(file, tensor, 0), DTF_DATA_LOSS);
    struct manifest_item tied = {.kind = MANIFEST_TENSOR, .tie = 1};
    assert_int_equal(index_pair(tensor, tied, 0), DTF_OK);
    assert_int_equal(index_pair(tied, tensor, 0), DTF_DATA_LOSS);
    tied.size = 1;
    assert_int_equal(index_pair(tensor, tied, 0), DTF_DATA_LOSS);
    inside.offset = 7;
    assert_int_equal(index_pair(file, inside, 0), DTF_DATA_LOSS);
    inside.offset = -1;
    assert_int_equal(index_pair(file, inside, 0), DTF_DATA_LOSS);
    assert_int_equal(
        index_pair(tensor, (struct manifest_item){.kind = MANIFEST_TENSOR, .size = UINT64_MAX}, 0),
        DTF_OUT_OF_RANGE);
}

static void items_are_found_by_name_byte_and_block(void **state)
{
    (void)state;
    struct manifest manifest = {0};
    const char *const names[] = {"ab", "", "a", "ab", "b"};
    const uint64_t sizes[] = {5 * GIB + 1, 0, 1, 0, MANIFEST_BLOCK_SIZE};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        manifest_add(&manifest,
                     &(struct manifest_item){.kind = MANIFEST_TENSOR, .name = names[i], .size = sizes[i]});
    assert_int_equal(manifest_index(&manifest, NULL), DTF_OK);
    assert_int_equal(manifest_sort_names(&manifest, NULL), DTF_OK);
    const struct manifest_item *items = manifest.items;
    assert_ptr_equal(manifest_find(&manifest, bytes_of("ab")), &items[0]);
    assert_ptr_equal(manifest_find(&manifest, bytes_of("")), &items[1]);
    assert_ptr_equal(manifest_find(&manifest, (dtf_bytes){"abc", 1}), &items[2]);
    assert_null(manifest_find(&manifest, bytes_of("abc")));
    assert_ptr_equal(manifest.twin, &items[3]);
    assert_int_equal(manifest.name_count, 4);
    assert_ptr_equal(manifest_at_byte(&manifest, 5 * GIB), &items[0]);
    assert_ptr_equal(manifest_at_byte(&manifest, 5 * GIB + 1), &items[2]);
    assert_ptr_equal(manifest_at_block(&manifest, 2560), &items[0]);
    assert_ptr_equal(manifest_at_block(&manifest, 2562), &items[4]);
    assert_int_equal(manifest.blocks, 2563);
    manifest_free(&manifest);
}

static void of_twins_the_least_nested_has_the_name(void **state)
{
    (void)state;
    struct manifest manifest = {0};
    manifest_add(&manifest, &(struct manifest_item){.kind = MANIFEST_FOLDER, .name = "."});
    const char *const files[] = {"checkpoint-500/model.safetensors", "model.safetensors", "z.safetensors"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        manifest_add(&manifest, &(struct manifest_item){.kind = MANIFEST_FILE, .name = files[i]});
        manifest_add(&manifest, &(struct manifest_item){.kind = MANIFEST_FILE_TENSOR, .name = "w"});
    }
    assert_int_equal(manifest_index(&manifest, NULL), DTF_OK);
    assert_int_equal(manifest_sort_names(&manifest, NULL), DTF_OK);
    assert_int_equal(manifest.name_count, 1);
    assert_string_equal(manifest_find(&manifest, bytes_of("w"))[-1].name, "model.safetensors");
    manifest_free(&manifest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_that_lead_elsewhere_or_collide_are_refused),
        cmocka_unit_test(names_that_are_left_out_are_never_accepted),
        cmocka_unit_test(of_twins_the_least_nested_has_the_name),
        cmocka_unit_test(records_must_fit_together),
        cmocka_unit_test(items_are_found_by_name_byte_and_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
