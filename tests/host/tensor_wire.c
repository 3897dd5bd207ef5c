#include "host/tensor_wire.h"

#include "tests/test.h"

static const struct tensor_key full_key = {TENSOR_KEY_RECV_BUF, TENSOR_KEY_FULL_NAME, -2, -3, 4, 5, 6, 7, -8,
                                           {"cpu", 3},          {"name", 4}};

static void a_plain_key_has_fixed_bytes(void **state)
{
    (void)state;
    struct tensor_key key = {TENSOR_KEY_RECV_TENSOR, TENSOR_KEY_PUBLISHED_ONLY, 0x0102, .name = {"w", 1}};
    uint8_t bytes[128];
    assert_int_equal(tensor_key_encode(&key, bytes, sizeof bytes), 13);
    assert_memory_equal(bytes, "\1\1\1\0\2\1\0\0\0\0\0\0w", 13);
}

static void every_field_of_a_key_survives(void **state)
{
    (void)state;
    uint8_t bytes[128];
    size_t size = tensor_key_encode(&full_key, bytes, sizeof bytes);
    assert_int_equal(size, TENSOR_KEY_MAX_OVERHEAD + 7);
    assert_int_equal(size, tensor_key_size(&full_key));
    struct tensor_key key;
    assert_int_equal(tensor_key_decode((dtf_bytes){bytes, size}, &key, NULL), DTF_OK);
    assert_memory_equal(&key, &full_key, offsetof(struct tensor_key, device));
    assert_int_equal(key.device.size, 3);
    assert_memory_equal(key.device.data, "cpu", 3);
    assert_int_equal(key.name.size, 4);
    assert_memory_equal(key.name.data, "name", 4);
}

static void a_key_that_does_not_fit_is_not_encoded(void **state)
{
    (void)state;
    static uint8_t name[DTF_PLUGIN_MAX_KEY];
    static uint8_t bytes[2 * DTF_PLUGIN_MAX_KEY];
    assert_int_equal(tensor_key_encode(&full_key, bytes, tensor_key_size(&full_key) - 1), 0);
    struct tensor_key key = {TENSOR_KEY_RECV_TENSOR, .name = {name, sizeof name}};
    assert_int_equal(tensor_key_encode(&key, bytes, sizeof bytes), 0);
}

static void a_broken_key_is_refused(void **state)
{
    (void)state;
    uint8_t bytes[128];
    size_t size = tensor_key_encode(&full_key, bytes, sizeof bytes);
    struct tensor_key key;
    for (size_t cut = 0; cut < size - full_key.name.size; cut++)
        assert_int_equal(tensor_key_decode((dtf_bytes){bytes, cut}, &key, NULL), DTF_INVALID_ARGUMENT);
    for (size_t header = 0; header < 4; header++) {
        bytes[header] ^= 0x80;
        assert_int_equal(tensor_key_decode((dtf_bytes){bytes, size}, &key, NULL), DTF_INVALID_ARGUMENT);
        bytes[header] ^= 0x80;
    }
    key = (struct tensor_key){TENSOR_KEY_RECV_BUF, .offset = UINT64_MAX, .length = 1};
    size = tensor_key_encode(&key, bytes, sizeof bytes);
    assert_int_equal(tensor_key_decode((dtf_bytes){bytes, size}, &key, NULL), DTF_INVALID_ARGUMENT);
}

static dtf_code round_trip(uint32_t rank, const int64_t *shape, size_t cut)
{
    uint8_t bytes[TENSOR_METADATA_MAX_SIZE];
    struct tensor_metadata metadata = {DTF_FLOAT4_E2M1, TENSOR_METADATA_DEAD, rank, shape};
    size_t size = tensor_metadata_encode(&metadata, bytes, sizeof bytes);
    assert_int_equal(size, TENSOR_METADATA_SIZE(rank));
    int64_t dims[DTF_MAX_RANK];
    struct tensor_metadata read;
    dtf_code code = tensor_metadata_decode((dtf_bytes){bytes, size - cut}, &read, dims, NULL);
    if (code == DTF_OK) {
        assert_memory_equal(&read, &metadata, 3 * sizeof(uint32_t));
        assert_memory_equal(read.dims, shape, rank * sizeof *shape);
    }
    return code;
}

static void shapes_survive_from_scalars_to_the_highest_rank(void **state)
{
    (void)state;
    int64_t shape[DTF_MAX_RANK] = {INT64_MAX, 3, 0};
    assert_int_equal(round_trip(0, shape, 0), DTF_OK);
    assert_int_equal(round_trip(1, shape, 0), DTF_OK);
    assert_int_equal(round_trip(DTF_MAX_RANK, shape, 0), DTF_OK);
}

static void impossible_shapes_are_refused(void **state)
{
    (void)state;
    assert_int_equal(round_trip(1, (int64_t[]){-1}, 0), DTF_INTERNAL);
    assert_int_equal(round_trip(2, (int64_t[]){INT64_MAX, 2}, 0), DTF_INTERNAL);
    for (size_t cut = 1; cut <= TENSOR_METADATA_SIZE(2); cut++)
        assert_int_equal(round_trip(2, (int64_t[]){2, 2}, cut), DTF_INTERNAL);

    uint8_t bytes[TENSOR_METADATA_SIZE(DTF_MAX_RANK + 1)] = {TENSOR_WIRE_VERSION, 0, DTF_MAX_RANK + 1};
    int64_t dims[DTF_MAX_RANK];
    struct tensor_metadata metadata;
    assert_int_equal(tensor_metadata_decode((dtf_bytes){bytes, sizeof bytes}, &metadata, dims, NULL),
                     DTF_INTERNAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_key_has_fixed_bytes),
        cmocka_unit_test(every_field_of_a_key_survives),
        cmocka_unit_test(a_key_that_does_not_fit_is_not_encoded),
        cmocka_unit_test(a_broken_key_is_refused),
        cmocka_unit_test(shapes_survive_from_scalars_to_the_highest_rank),
        cmocka_unit_test(impossible_shapes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
