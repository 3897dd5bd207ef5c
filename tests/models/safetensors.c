#include "tests/test.h"

#include "base/macros.h"
#include "control/checkpoint/safetensors.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

#define TENSOR(name, dtype, shape, begin, end)                                                               \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" #begin "," #end "]}"

static dtf_code parse(const char *json, uint64_t data_size, struct safetensors *tensors, dtf_error *error)
{
    size_t length = strlen(json);
    size_t size = SAFETENSORS_PREFIX_SIZE + length;
    uint64_t prefix = htole64(length);
    char *header = malloc(size); /* Exactly, so that a sanitizer sees any read past it. */
    memcpy(mempcpy(header, &prefix, sizeof prefix), json, size - sizeof prefix);
    dtf_code code = safetensors_parse(header, size, size + data_size, tensors, error);
    free(header);
    return code;
}

static void entries_are_found_by_name(void **state)
{
    (void)state;
    const char *json =
        "{" TENSOR("matrix", "F16", "2,3", 8, 20) "," TENSOR("empty", "F32", "4,0", 8, 8) "," TENSOR(
            "scalar", "I64", "", 0, 8) ",\"__metadata__\":{\"nul\":\"\\u0000\"}}   ";
    struct safetensors tensors;
    dtf_error error;
    assert_int_equal(parse(json, 20, &tensors, &error), DTF_OK);
    assert_int_equal(tensors.count, 3);
    assert_int_equal(safetensors_find(&tensors, "scalar")->rank, 0);
    assert_int_equal(safetensors_find(&tensors, "empty")->size, 0);
    assert_null(safetensors_find(&tensors, "__metadata__"));
    const struct safetensors_entry *matrix = safetensors_find(&tensors, "matrix");
    assert_int_equal(matrix->dtype, DTF_FLOAT16);
    assert_int_equal(matrix->shape[1], 3);
    assert_int_equal(matrix->offset, SAFETENSORS_PREFIX_SIZE + strlen(json) + 8);
    assert_int_equal(matrix->size, 12);
    safetensors_free(&tensors);
}

static void sizes_beyond_32_bits_are_exact(void **state)
{
    (void)state;
    struct safetensors tensors;
    dtf_error error;
    assert_int_equal(
        parse("{" TENSOR("a", "F6_E2M3", "65536,131072", 0, 6442450944) "}", 6 * GIB, &tensors, &error),
        DTF_OK);
    assert_int_equal(tensors.entries[0].size, 6 * GIB);
    safetensors_free(&tensors);
}

static void inconsistent_headers_are_refused_with_the_cause(void **state)
{
    (void)state;
    static const struct {
        const char *json;
        uint64_t data_size;
        const char *cause;
    } cases[] = {
        {"", 0, "bad JSON"},
        {"{\n\"a\" 1}", 0, "bad JSON at byte 6"},
        {"{}x", 0, "bad JSON"},
        {"{\"\xff\":1}", 0, "bad JSON"},
        {"[]", 0, "must be a JSON object"},
        {"{\"a\":1}", 0, "tensor \"a\": \"dtype\""},
        {"{\"__metadata__\":[]}", 0, "must be an object"},
        {"{\"__metadata__\":{\"k\":1}}", 0, "\"k\" must be a string"},
        {"{\"a\":{\"dtype\":\"U8\"}}", 0, "\"shape\""},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1,1]}}", 1, "\"data_offsets\""},
        {"{" TENSOR("a", "F33", "1", 0, 4) "}", 4, "unknown dtype \"F33\""},
        {"{" TENSOR("a", "U8\\u0000", "1", 0, 1) "}", 1, "\"dtype\""},
        {"{" TENSOR("a", "U8", "-1", 0, 1) "}", 1, "not negative"},
        {"{" TENSOR("a", "U8", "1.0", 0, 1) "}", 1, "whole numbers"},
        {"{" TENSOR("a", "U8", "4294967296,4294967296", 0, 0) "}", 0, "overflows"},
        {"{" TENSOR("a", "U8", "18446744073709551616", 0, 0) "}", 0, "too big"},
        {"{" TENSOR("a", "F4", "3", 0, 2) "}", 2, "12 bits"},
        {"{" TENSOR("a", "F32", "2", 0, 4) "}", 4, "need 8 bytes, but its offsets span 4"},
        {"{" TENSOR("a", "U8", "1", 1, 0) "}", 1, "begin <= end"},
        {"{" TENSOR("a", "U8", "1", -1, 0) "}", 1, "0 <= begin"},
        {"{" TENSOR("a", "U8", "1", 9223372036854775806, 9223372036854775807) "}", 1, "a hole"},
        {"{" TENSOR("a", "U8", "2", 0, 2) "," TENSOR("b", "U8", "2", 1, 3) "}", 3, "\"b\" overlaps \"a\""},
        {"{" TENSOR("a", "U8", "1", 0, 1) "," TENSOR("b", "U8", "1", 3, 4) "}", 4, "a hole of 2 bytes"},
        {"{" TENSOR("a", "U8", "1", 0, 1) "," TENSOR("a", "U8", "1", 1, 2) "}", 2, "duplicate"},
        {"{" TENSOR("a", "U8", "4", 0, 4) "}", 3, "truncated"},
        {"{" TENSOR("a", "U8", "4", 0, 4) "}", 6, "2 bytes at the end"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct safetensors tensors;
        dtf_error error = {0};
        dtf_code code = parse(cases[i].json, cases[i].data_size, &tensors, &error);
        assert_contains(error.message, cases[i].cause);
        assert_int_equal(code, DTF_DATA_LOSS);
        assert_null(tensors.entries);
    }
}

static void rank_is_bounded(void **state)
{
    (void)state;
    for (size_t rank = DTF_MAX_RANK; rank <= DTF_MAX_RANK + 1; rank++) {
        char shape[2 * (DTF_MAX_RANK + 1)];
        for (size_t i = 0; i < 2 * rank; i++)
            shape[i] = i % 2 ? ',' : '1';
        char json[1024];
        snprintf(json, sizeof json, "{" TENSOR("a", "U8", "%.*s", 0, 1) "}", (int)(2 * rank - 1), shape);
        struct safetensors tensors;
        dtf_error error;
        assert_int_equal(parse(json, 1, &tensors, &error), rank == DTF_MAX_RANK ? DTF_OK : DTF_DATA_LOSS);
        safetensors_free(&tensors);
    }
}

static void the_prefix_is_checked_against_the_file(void **state)
{
    (void)state;
    uint64_t size;
    dtf_error error;
    assert_int_equal(safetensors_header_size(NULL, 7, &size, &error), DTF_DATA_LOSS);
    uint64_t prefix = htole64(100);
    assert_int_equal(safetensors_header_size(&prefix, 108, &size, &error), DTF_OK);
    assert_int_equal(size, 108);
    assert_int_equal(safetensors_header_size(&prefix, 107, &size, &error), DTF_DATA_LOSS);
    assert_contains(error.message, "truncated");
    prefix = UINT64_MAX;
    assert_int_equal(safetensors_header_size(&prefix, UINT64_MAX, &size, &error), DTF_DATA_LOSS);
    assert_contains(error.message, "not a safetensors file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_are_found_by_name),
        cmocka_unit_test(sizes_beyond_32_bits_are_exact),
        cmocka_unit_test(inconsistent_headers_are_refused_with_the_cause),
        cmocka_unit_test(rank_is_bounded),
        cmocka_unit_test(the_prefix_is_checked_against_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
