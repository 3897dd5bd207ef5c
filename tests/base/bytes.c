#include "base/bytes.h"

#include "tests/test.h"

static void integers_are_little_endian(void **state)
{
    (void)state;
    uint8_t bytes[15];
    struct writer writer = writer_of(bytes, sizeof bytes);
    write_u8(&writer, 1);
    write_u16(&writer, 0x0302);
    write_u32(&writer, 0x07060504);
    write_u64(&writer, 0x0f0e0d0c0b0a0908);
    assert_false(writer.failed);
    for (size_t i = 0; i < sizeof bytes; i++)
        assert_int_equal(bytes[i], i + 1);

    struct reader reader = reader_of(bytes, sizeof bytes);
    assert_int_equal(read_u64(&reader), 0x0807060504030201);
    assert_int_equal(read_u32(&reader), 0x0c0b0a09);
    assert_int_equal(read_u16(&reader), 0x0e0d);
    assert_int_equal(read_u8(&reader), 0x0f);
    assert_false(reader.failed);
}

static void a_cursor_past_its_end_stays_failed(void **state)
{
    (void)state;
    uint8_t bytes[3] = {1, 2, 3};
    struct reader reader = reader_of(bytes, sizeof bytes);
    assert_int_equal(read_u32(&reader), 0);
    assert_int_equal(read_u8(&reader), 0);
    assert_null(read_span(&reader, SIZE_MAX));
    assert_true(reader.failed);

    struct writer writer = writer_of(bytes, sizeof bytes);
    write_u32(&writer, 0);
    write_u8(&writer, 0);
    assert_true(writer.failed);
    assert_memory_equal(bytes, "\1\2\3", 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_are_little_endian),
        cmocka_unit_test(a_cursor_past_its_end_stays_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
