/* A version's hashes describe its files at one instant, whenever a writer strikes. */
#include "tests/test.h"

#include "base/macros.h"
#include "host/model/digest.h"
#include "host/model/version.h"

/* Two files of one byte. Just before read number `strike`, a writer changes the first and then the second. */
struct files {
    char bytes[2];
    unsigned reads, strike;
};

static dtf_code open_file(void *context, size_t index, unsigned access, struct version_bytes *bytes,
                          dtf_error *error)
{
    (void)access;
    (void)error;
    struct files *files = context;
    if (files->reads++ == files->strike)
        memset(files->bytes, 'n', sizeof files->bytes);
    buffer_set_host(&bytes->buffer, DTF_ACCESS_SEND, &files->bytes[index - 1], 1);
    return DTF_OK;
}

static struct version *version_of(struct files *files)
{
    struct manifest manifest = {0};
    manifest_add(&manifest, &(struct manifest_item){.kind = MANIFEST_FOLDER, .name = "."});
    manifest_add(&manifest, &(struct manifest_item){.kind = MANIFEST_FILE, .name = "a", .size = 1});
    manifest_add(&manifest, &(struct manifest_item){.kind = MANIFEST_FILE, .name = "b", .size = 1});
    struct version *version = NULL;
    assert_int_equal(version_create(&manifest, 1,
                                    &(struct version_store){.open_file = open_file, .context = files},
                                    &version, NULL),
                     DTF_OK);
    return version;
}

static void hashes_are_of_one_state_or_there_are_none(void **state)
{
    (void)state;
    for (unsigned strike = 0; strike <= 4; strike++) {
        struct files files = {{'o', 'o'}, 0, strike};
        struct version *version = version_of(&files);
        version_hash(version);
        uint64_t blocks_read;
        const struct digest *hashes = version_hashes(version, &blocks_read);
        bool is_undisturbed = strike == 0 || strike == 4;
        assert_int_equal(hashes != NULL, is_undisturbed);
        assert_int_equal(version_check(version, NULL), is_undisturbed ? DTF_OK : DTF_DATA_LOSS);
        struct digest whole = digest_of(strike == 0 ? "n" : "o", 1);
        assert_true(!hashes || (digest_equal(&hashes[0], &whole) && digest_equal(&hashes[1], &whole)));
        version_destroy(version, true);
    }
}

static void reads_before_the_first_pass_ends_never_count_as_the_second(void **state)
{
    (void)state;
    struct files files = {{'o', 'o'}, 0, 2};
    struct version *version = version_of(&files);
    struct digest digest;
    for (int i = 0; i < 2; i++)
        assert_int_equal(version_rehash(version, 0, &digest, NULL), DTF_OK);
    version_hash(version);
    assert_int_equal(version_check(version, NULL), DTF_DATA_LOSS);
    version_destroy(version, true);
}

static void a_later_change_asks_for_a_new_version(void **state)
{
    (void)state;
    struct files files = {{'o', 'o'}, 0, 4};
    struct version *version = version_of(&files);
    version_hash(version);
    struct digest digest;
    dtf_error error;
    assert_int_equal(version_rehash(version, 1, &digest, &error), DTF_ABORTED);
    assert_contains(error.message, "b was changed");
    version_destroy(version, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hashes_are_of_one_state_or_there_are_none),
        cmocka_unit_test(reads_before_the_first_pass_ends_never_count_as_the_second),
        cmocka_unit_test(a_later_change_asks_for_a_new_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
