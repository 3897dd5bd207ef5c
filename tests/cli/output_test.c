/* Each test runs twice: with unnamed files, and as on a system that has none. */
#include "tests/test.h"

#include "cli/output.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define WALK_DESCRIPTORS 16

static bool has_unnamed_files;
static char scratch[64];
static size_t entry_count;
static struct checkpoint checkpoint;
static struct output *output;
static dtf_error error;

int __real_access(const char *path, int mode);

int __wrap_access(const char *path, int mode)
{
    return !has_unnamed_files && strcmp(path, "/proc/self/fd") == 0 ? -1 : __real_access(path, mode);
}

static void (*after_rename)(void);

int __real_renameat(int from_folder, const char *from, int to_folder, const char *to);

int __wrap_renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    int result = __real_renameat(from_folder, from, to_folder, to);
    if (result == 0 && after_rename)
        after_rename();
    return result;
}

static int count_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)path, (void)status, (void)type;
    entry_count += walk->level > 0;
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static size_t count_entries(void)
{
    entry_count = 0;
    nftw(".", count_entry, WALK_DESCRIPTORS, FTW_PHYS);
    return entry_count;
}

static int enter_scratch(void **state)
{
    (void)state;
    snprintf(scratch, sizeof scratch, P_tmpdir "/dtf-output-XXXXXX");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int remove_scratch(void **state)
{
    (void)state;
    after_rename = NULL;
    checkpoint_free(&checkpoint);
    return nftw(scratch, remove_entry, WALK_DESCRIPTORS, FTW_PHYS | FTW_DEPTH);
}

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void assert_holds(const char *path, const char *expected)
{
    char text[16] = "";
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    assert_non_null(fgets(text, sizeof text, file));
    fclose(file);
    assert_string_equal(text, expected);
}

/* Opens "out" and writes "new" to each path of the list, which ends in NULL. */
static void write_files(bool is_folder, const char *const *paths)
{
    checkpoint.is_folder = is_folder;
    for (; *paths; paths++)
        assert_int_equal(checkpoint_add_file(&checkpoint, *paths, 3, 0, &error), DTF_OK);
    assert_int_equal(output_open("out", &output, &error), DTF_OK);
    assert_int_equal(output_prepare(output, &checkpoint, &error), DTF_OK);
    for (size_t i = 0; i < checkpoint.file_count; i++)
        assert_int_equal(output_write(output, i, 0, "new", 3, &error), DTF_OK);
}

static dtf_code commit_and_close(void)
{
    dtf_code code = output_commit(output, &error);
    output_close(output);
    return code;
}

static void a_file_is_replaced_only_by_the_commit_and_keeps_its_mode(void **state)
{
    (void)state;
    put("out", "old");
    assert_int_equal(chmod("out", 0600), 0);
    write_files(false, (const char *[]){"model", NULL});
    assert_holds("out", "old");
    if (!has_unnamed_files)
        assert_int_equal(count_entries(), 3);
    assert_int_equal(commit_and_close(), DTF_OK);
    assert_holds("out", "new");
    struct stat status;
    assert_int_equal(stat("out", &status), 0);
    assert_int_equal(status.st_mode & ACCESSPERMS, 0600);
    assert_int_equal(count_entries(), 1);
}

static void closing_without_a_commit_leaves_nothing(void **state)
{
    (void)state;
    write_files(true, (const char *[]){"a", "b/c", NULL});
    output_close(output);
    assert_int_equal(count_entries(), 0);
}

static void a_new_folder_appears_with_its_subfolders(void **state)
{
    (void)state;
    write_files(true, (const char *[]){"a", "b/c/d", "b/e", NULL});
    assert_int_equal(commit_and_close(), DTF_OK);
    assert_holds("out/b/c/d", "new");
    assert_int_equal(count_entries(), 6);
}

static void a_new_folder_does_not_replace_one_that_appeared_meanwhile(void **state)
{
    (void)state;
    write_files(true, (const char *[]){"a", "b/c", NULL});
    assert_int_equal(mkdir("out", 0700), 0);
    put("out/mine", "old");
    assert_int_not_equal(commit_and_close(), DTF_OK);
    assert_holds("out/mine", "old");
    assert_int_equal(count_entries(), 2);
}

static void a_link_in_the_folder_is_replaced_and_its_target_kept(void **state)
{
    (void)state;
    put("blob", "old");
    assert_int_equal(mkdir("out", 0700), 0);
    assert_int_equal(symlink("../blob", "out/a"), 0);
    write_files(true, (const char *[]){"a", NULL});
    assert_int_equal(commit_and_close(), DTF_OK);
    assert_holds("out/a", "new");
    assert_holds("blob", "old");
    assert_int_equal(count_entries(), 3);
}

static void a_dangling_link_is_refused(void **state)
{
    (void)state;
    assert_int_equal(symlink("missing", "out"), 0);
    assert_int_equal(output_open("out", &output, &error), DTF_FAILED_PRECONDITION);
    assert_contains(error.message, "target does not exist");
    assert_int_equal(output_open("out/", &output, &error), DTF_FAILED_PRECONDITION);
    assert_int_equal(count_entries(), 1);
}

static void a_commit_that_meets_a_linked_folder_is_undone(void **state)
{
    (void)state;
    assert_int_equal(mkdir("out", 0700), 0);
    assert_int_equal(mkdir("elsewhere", 0700), 0);
    assert_int_equal(symlink("../elsewhere", "out/link"), 0);
    put("out/a", "old");
    write_files(true, (const char *[]){"a", "b/c/d", "b/e", "link/f", NULL});
    assert_int_not_equal(commit_and_close(), DTF_OK);
    assert_contains(error.message, "links are not followed");
    assert_holds("out/a", "old");
    assert_int_equal(count_entries(), 4);
}

#define SHARDED_FILES 3
static const char *const sharded[] = {"1.safetensors", "2.safetensors", "tokenizer.json", NULL};
static unsigned moments;

/* What a kill at this moment would leave. */
static void check_no_mix(void)
{
    unsigned old = 0, new = 0, shards = 0;
    for (unsigned i = 0; i < SHARDED_FILES; i++) {
        char path[32];
        snprintf(path, sizeof path, "out/%s", sharded[i]);
        FILE *file = fopen(path, "r");
        if (!file)
            continue;
        ++*(fgetc(file) == 'o' ? &old : &new);
        shards += strstr(path, ".safetensors") != NULL;
        fclose(file);
    }
    assert_true(old == 0 || new == 0);
    assert_true(shards < SHARDED_FILES - 1 || old + new == SHARDED_FILES);
    moments++;
}

static void write_over_old_shards(void)
{
    assert_int_equal(mkdir("out", 0700), 0);
    put("out/1.safetensors", "old");
    put("out/2.safetensors", "old");
    put("out/tokenizer.json", "old");
    write_files(true, sharded);
    moments = 0;
    after_rename = check_no_mix;
}

static void an_existing_folder_never_holds_old_and_new_files_together(void **state)
{
    (void)state;
    write_over_old_shards();
    assert_int_equal(commit_and_close(), DTF_OK);
    assert_true(moments >= SHARDED_FILES);
    assert_holds("out/2.safetensors", "new");
    assert_int_equal(count_entries(), 1 + SHARDED_FILES);
}

/* Once the first new shard is in place, a folder takes the place of the second until its rename has failed.
 */
static void obstruct_last_shard(void)
{
    if (moments == 2 * SHARDED_FILES - 1)
        rmdir("out/2.safetensors");
    check_no_mix();
    if (moments == 2 * SHARDED_FILES - 1)
        assert_int_equal(mkdir("out/2.safetensors", 0700), 0);
}

static void a_commit_that_fails_at_its_last_file_is_undone_without_a_mix(void **state)
{
    (void)state;
    write_over_old_shards();
    after_rename = obstruct_last_shard;
    assert_int_not_equal(commit_and_close(), DTF_OK);
    assert_holds("out/1.safetensors", "old");
    assert_holds("out/2.safetensors", "old");
    assert_holds("out/tokenizer.json", "old");
    assert_int_equal(count_entries(), 1 + SHARDED_FILES);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, remove_scratch)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_file_is_replaced_only_by_the_commit_and_keeps_its_mode),
        IN_SCRATCH(closing_without_a_commit_leaves_nothing),
        IN_SCRATCH(a_new_folder_appears_with_its_subfolders),
        IN_SCRATCH(a_new_folder_does_not_replace_one_that_appeared_meanwhile),
        IN_SCRATCH(a_link_in_the_folder_is_replaced_and_its_target_kept),
        IN_SCRATCH(a_dangling_link_is_refused),
        IN_SCRATCH(a_commit_that_meets_a_linked_folder_is_undone),
        IN_SCRATCH(an_existing_folder_never_holds_old_and_new_files_together),
        IN_SCRATCH(a_commit_that_fails_at_its_last_file_is_undone_without_a_mix),
    };
    int failures = cmocka_run_group_tests_name("named files", tests, NULL, NULL);
    has_unnamed_files = true;
    return failures + cmocka_run_group_tests_name("unnamed files", tests, NULL, NULL);
}
