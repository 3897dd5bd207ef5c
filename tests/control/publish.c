/* Published tensors and files: over the transport that the argument names. */
#include "tests/worker/exchange.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_OFFSET 13

static const int64_t length = 3 * MIB + 5;

static void check_receives(dtf_node *node, const char *data, uint64_t offset, uint64_t range)
{
    const dtf_recv_args *args =
        FROM("ps:0", .step = (int64_t)offset, .name = "w", .offset = offset, .length = range);
    size_t size = range > 0 ? (size_t)range : (size_t)length;
    dtf_tensor *got = NULL;
    assert_ok(dtf_recv_tensor(node, args, &got, &error));
    assert_int_equal(got->shape[0], length);
    assert_int_equal(got->size, size);
    assert_true(memcmp(got->data, data + offset, size) == 0);
    dtf_tensor_free(got);
    char *buffer = filled(size, 99);
    assert_ok(dtf_recv_buf(node, args, buffer, size, &error));
    assert_true(memcmp(buffer, data + offset, size) == 0);
    free(buffer);
}

static void check_whole_and_ranges(struct pair *pair, const char *data)
{
    dtf_node *receivers[] = {pair->worker, pair->ps};
    for (size_t i = 0; i < COUNT_OF(receivers); i++) {
        check_receives(receivers[i], data, 0, 0);
        check_receives(receivers[i], data, 1, MIB);
        assert_fails(dtf_recv_buf(receivers[i], FROM("ps:0", .name = "w", .offset = 1), NULL, 0, &error),
                     DTF_INVALID_ARGUMENT, "no length");
        check_receives(receivers[i], data, MIB + 7, MIB);
        check_receives(receivers[i], data, (uint64_t)length - 3, 3);
        dtf_tensor *got;
        assert_fails(dtf_recv_tensor(receivers[i],
                                     FROM("ps:0", .name = "w", .offset = (uint64_t)length, .length = 1), &got,
                                     &error),
                     DTF_OUT_OF_RANGE, "outside the tensor");
    }
}

static void a_published_tensor_is_received_any_number_of_times(void **state)
{
    struct pair *pair = *state;
    char *data = filled((size_t)length, 1);
    dtf_tensor tensor = byte_tensor(data, &length);
    assert_ok(dtf_publish(pair->ps, "w", &tensor, &error));
    assert_fails(dtf_publish(pair->ps, "w", &tensor, &error), DTF_ALREADY_EXISTS, "publish \"w\"");
    check_whole_and_ranges(pair, data);

    assert_ok(dtf_unpublish(pair->ps, "w", &error));
    free(data);
    assert_fails(dtf_unpublish(pair->ps, "w", &error), DTF_NOT_FOUND, "unpublish \"w\"");
    dtf_tensor *got;
    assert_fails(
        dtf_recv_tensor(pair->worker, FROM("ps:0", .name = "w", .published_only = true), &got, &error),
        DTF_NOT_FOUND, "publishes nothing");
}

static void a_node_without_a_cluster_receives_by_address(void **state)
{
    struct pair *pair = *state;
    dtf_tensor tensor = byte_tensor("abcd", &(int64_t){4});
    assert_ok(dtf_publish(pair->ps, "w", &tensor, &error));
    dtf_node *node = outsider();
    char buffer[4];
    assert_ok(
        dtf_recv_buf(node, FROM(dtf_node_address(pair->ps), .name = "w"), buffer, sizeof buffer, &error));
    assert_memory_equal(buffer, "abcd", sizeof buffer);
    dtf_node_destroy(node);
}

static void publishing_answers_the_receives_that_wait(void **state)
{
    struct pair *pair = *state;
    struct outcome got[3] = {0};
    for (int64_t i = 0; i < 3; i++)
        assert_ok(dtf_recv_tensor_async(pair->worker, FROM("ps:0", .step = i, .name = "w"), on_tensor,
                                        &got[i], NULL, &error));
    check_serving(pair->ps, pair->worker, 0);
    dtf_tensor tensor = byte_tensor("abcd", &(int64_t){4});
    assert_ok(dtf_publish(pair->ps, "w", &tensor, &error));
    for (size_t i = 0; i < 3; i++) {
        assert_ok(await(&got[i], &error));
        assert_memory_equal(got[i].tensor->data, "abcd", 4);
    }
}

static void unpublish_waits_for_the_readers(void **state)
{
    struct pair *pair = *state;
    char *data = filled((size_t)length, 1), *expected = filled((size_t)length, 1);
    dtf_tensor tensor = byte_tensor(data, &length);
    assert_ok(dtf_publish(pair->ps, "w", &tensor, &error));
    struct outcome got[8] = {0};
    for (size_t i = 0; i < COUNT_OF(got); i++)
        assert_ok(dtf_recv_tensor_async(pair->worker, FROM("ps:0", .name = "w", .published_only = true),
                                        on_tensor, &got[i], NULL, &error));
    assert_ok(await(&got[0], &error));
    assert_ok(dtf_unpublish(pair->ps, "w", &error));
    memset(data, 0, (size_t)length);
    for (size_t i = 0; i < COUNT_OF(got); i++) {
        if (await(&got[i], NULL) == DTF_OK)
            assert_true(memcmp(got[i].tensor->data, expected, (size_t)length) == 0);
        else
            assert_int_equal(got[i].error.code, DTF_NOT_FOUND);
    }
    free(data);
    free(expected);
}

static FILE *publish_file(dtf_node *node, const char *data)
{
    FILE *stream = tmpfile();
    assert_non_null(stream);
    assert_int_equal(pwrite(fileno(stream), data, (size_t)length, FILE_OFFSET), length);
    dtf_file *file = NULL;
    dtf_tensor tensor = byte_tensor(NULL, &length);
    assert_ok(dtf_file_open(node, fileno(stream), "weights.bin", &file, &error));
    assert_fails(dtf_publish_file(node, "w", &tensor, file, FILE_OFFSET + 1, &error), DTF_OUT_OF_RANGE,
                 "weights.bin");
    assert_ok(dtf_publish_file(node, "w", &tensor, file, FILE_OFFSET, &error));
    dtf_file_close(file);
    return stream;
}

static void a_file_is_received_whole_and_in_ranges(void **state)
{
    struct pair *pair = *state;
    char *data = filled((size_t)length, 1);
    fclose(publish_file(pair->ps, data));
    check_whole_and_ranges(pair, data);
    assert_ok(dtf_unpublish(pair->ps, "w", &error));
    free(data);
}

static void a_file_that_changed_is_data_loss(void **state)
{
    struct pair *pair = *state;
    char *data = filled((size_t)length, 1);
    FILE *stream = publish_file(pair->ps, data);
    dtf_tensor *got;
    assert_int_equal(futimens(fileno(stream), (struct timespec[]){{1, 0}, {1, 0}}), 0);
    assert_fails(dtf_recv_tensor(pair->worker, FROM("ps:0", .name = "w"), &got, &error), DTF_DATA_LOSS,
                 "weights.bin was rewritten");
    assert_int_equal(ftruncate(fileno(stream), MIB), 0);
    assert_fails(dtf_recv_tensor(pair->worker, FROM("ps:0", .name = "w"), &got, &error), DTF_DATA_LOSS,
                 "weights.bin was truncated");
    fclose(stream);
    free(data);
}

static void only_a_regular_file_opens(void **state)
{
    struct pair *pair = *state;
    int ends[2];
    dtf_file *file;
    assert_int_equal(pipe(ends), 0);
    assert_fails(dtf_file_open(pair->ps, ends[0], "pipe", &file, &error), DTF_INVALID_ARGUMENT,
                 "not a regular file");
    close(ends[0]);
    close(ends[1]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, pair_setup, pair_teardown)

int main(int argc, char **argv)
{
    pair_use_transport(argc, argv);
    const struct CMUnitTest tests[] = {
        TEST(a_published_tensor_is_received_any_number_of_times),
        TEST(a_node_without_a_cluster_receives_by_address),
        TEST(publishing_answers_the_receives_that_wait),
        TEST(unpublish_waits_for_the_readers),
        TEST(a_file_is_received_whole_and_in_ranges),
        TEST(a_file_that_changed_is_data_loss),
        TEST(only_a_regular_file_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
