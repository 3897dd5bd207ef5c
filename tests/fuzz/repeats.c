/* A peer that reports one chunk twice and another never has the count of bytes right, and leaves a hole. */
#include "base/macros.h"
#include "plugin/transfer/records.h"
#include "tests/fuzz/sim/host.h"
#include "tests/test.h"

#define CHUNK UINT64_C(1000)
#define CHUNKS 6

static uint64_t left_out;
static uint64_t repeated;

static size_t forge(const struct link *sender, uint8_t *frame, size_t size)
{
    (void)sender;
    struct reader reader = reader_of(frame + WIRE_HEADER_SIZE, size - WIRE_HEADER_SIZE);
    while (reader.left > 0) {
        struct writer writer = writer_of(frame + size - reader.left, reader.left);
        struct wire_record record = {0};
        assert_true(wire_read_record(&reader, &record));
        if (record.type == WIRE_LANDED && record.offset == left_out * CHUNK) {
            record.offset = repeated * CHUNK;
            wire_write_record(&writer, &record);
        }
    }
    return size;
}

static void repeat_each_chunk_for_each_other(unsigned flags)
{
    for (unsigned i = 0; i < 2 * CHUNKS * CHUNKS; i++) {
        left_out = i % CHUNKS;
        repeated = i / CHUNKS % CHUNKS;
        sim_fabric = (struct sim_fabric){.traits = {.queue_depth = 64, .max_write = CHUNK},
                                         .lane_count = 1 + i / (CHUNKS * CHUNKS),
                                         .forge = forge};
        sim_open();
        const struct sim_fetch *fetch = sim_fetch((struct sim_fetch){.size = CHUNKS * CHUNK, .flags = flags});
        sim_settle();
        sim_close();
        assert_int_equal(fetch->error.code, left_out == repeated ? DTF_OK : DTF_INTERNAL);
    }
}

static void a_repeated_chunk_does_not_fill_a_slice(void **state)
{
    (void)state;
    repeat_each_chunk_for_each_other(0);
}

static void a_repeated_chunk_does_not_fill_a_registered_buffer(void **state)
{
    (void)state;
    repeat_each_chunk_for_each_other(SIM_EXPECTED | SIM_TO_REGISTERED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_repeated_chunk_does_not_fill_a_slice),
        cmocka_unit_test(a_repeated_chunk_does_not_fill_a_registered_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
