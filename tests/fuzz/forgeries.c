/* Each lie about a length, an offset or an id ends the session of the end that is told it. */
#include "base/clock.h"
#include "base/macros.h"
#include "plugin/transfer/records.h"
#include "tests/fuzz/sim/host.h"
#include "tests/test.h"

#define LARGE 20000
#define SMALL 100
#define DIRECT (SIM_EXPECTED | SIM_TO_REGISTERED | SIM_FROM_REGISTERED)
#define NEXT_GENERATION WIRE_MAX_SLOTS

/* End 0 fetches. The first record of `type` has the numbers in `add` added to its own. */
struct forgery {
    const char *name;
    size_t size;
    unsigned flags;
    enum wire_type type;
    struct wire_record add;
    bool is_second_copy; /* The true record goes first. */
    bool needs_fault;
};

static const struct forgery forgeries[] = {
    {"a chunk past the buffer's end", LARGE, DIRECT, WIRE_LANDED, .add.offset = LARGE - 1},
    {"a chunk longer than the buffer", LARGE, DIRECT, WIRE_LANDED, .add.length = LARGE},
    {"a chunk whose end overflows", LARGE, DIRECT, WIRE_LANDED, .add.offset = UINT64_MAX},
    {"a chunk past its slice", LARGE, 0, WIRE_LANDED, .add.offset = LARGE - 1},
    {"a chunk for a slot that was never used", LARGE, DIRECT, WIRE_LANDED, .add.id = WIRE_MAX_SLOTS / 2},
    {"a chunk for another use of the slot", LARGE, DIRECT, WIRE_LANDED, .add.id = NEXT_GENERATION},
    {"a chunk before any grant", LARGE, 0, WIRE_OFFER, .add.type = WIRE_LANDED - WIRE_OFFER},
    {"an expected payload that is longer", SMALL, DIRECT, WIRE_INLINE, .add.payload.size = 1},
    {"an expected payload where none is", SMALL, 0, WIRE_INLINE, .add.flags = WIRE_EXPECTED},
    {"a payload above the limit", SMALL, 0, WIRE_INLINE, .add.payload.size = WIRE_MAX_PAYLOAD},
    {"an expected offer that is longer", LARGE, SIM_EXPECTED, WIRE_OFFER, .add.length = 1},
    {"an offer of nothing", LARGE, 0, WIRE_OFFER, .add.length = -(uint64_t)LARGE},
    {"a second offer", LARGE, 0, WIRE_OFFER, .is_second_copy = true},
    {"an ending with more than was granted", LARGE, DIRECT | SIM_ERROR_REPLY, WIRE_ENDED,
     .add.length = LARGE + 1},
    {"an ending with an unknown code", SMALL, SIM_ERROR_REPLY, WIRE_ENDED, .add.code = 100},
    {"a grant past the payload's end", LARGE, 0, WIRE_GRANT, .add.length = 1},
    {"a grant that skips bytes", LARGE, 0, WIRE_GRANT, .add = {.offset = 1, .length = UINT64_MAX}},
    {"a grant of nothing", LARGE, 0, WIRE_GRANT, .add.length = -(uint64_t)LARGE},
    {"a grant for no request", LARGE, 0, WIRE_GRANT, .add.id = WIRE_MAX_SLOTS / 2},
    {"a grant for another use of the slot", LARGE, 0, WIRE_GRANT, .add.id = NEXT_GENERATION},
    {"a second grant of the same bytes", LARGE, 0, WIRE_GRANT, .is_second_copy = true},
    {"a target for a small payload", SMALL, DIRECT, WIRE_REQUEST, .add.flags = WIRE_HAS_TARGET},
    {"a second request with one id", SMALL, SIM_HELD, WIRE_REQUEST, .is_second_copy = true},
    {"a second request in one slot", SMALL, SIM_HELD, WIRE_REQUEST, .add.id = NEXT_GENERATION,
     .is_second_copy = true},
    {"an acknowledgement before the reply", SMALL, SIM_HELD, WIRE_REQUEST,
     .add.type = WIRE_ACK - WIRE_REQUEST, .is_second_copy = true},
    {"an acknowledgement of no request", LARGE, DIRECT, WIRE_ACK, .add.id = 1},
    {"a resumption without a fault", LARGE, 0, WIRE_GRANT, .add.type = WIRE_RESUME - WIRE_GRANT},
    {"a resumption past what was written", LARGE, DIRECT, WIRE_RESUME, .add.offset = LARGE / 2,
     .needs_fault = true},
    {"a resumption of no request", LARGE, DIRECT, WIRE_RESUME, .add.id = 1, .needs_fault = true},
    {"a start on lanes that don't exist", 0, 0, WIRE_START, .add.id = LANE_BIT(WIRE_MAX_LANES - 1)},
};

static const struct forgery *forgery;
static const struct sim_end *victim;

static void write_lie(struct writer *writer, struct wire_record record)
{
    static const uint8_t filler[2 * WIRE_MAX_PAYLOAD];
    const struct wire_record *add = &forgery->add;
    record.type += add->type;
    record.flags += add->flags;
    record.id += add->id;
    record.offset += add->offset;
    record.length += add->length;
    record.code += add->code;
    record.payload = (dtf_bytes){filler, record.payload.size + add->payload.size};
    wire_write_record(writer, &record);
}

static size_t forge(const struct link *sender, uint8_t *frame, size_t size)
{
    uint8_t original[WIRE_FRAME_SIZE];
    memcpy(original, frame, size);
    struct reader reader = reader_of(original + WIRE_HEADER_SIZE, size - WIRE_HEADER_SIZE);
    struct writer writer = writer_of(frame + WIRE_HEADER_SIZE, WIRE_FRAME_SIZE - WIRE_HEADER_SIZE);
    while (reader.left > 0) {
        struct wire_record record = {0};
        assert_true(wire_read_record(&reader, &record));
        bool lies = !victim && record.type == forgery->type;
        if (!lies || forgery->is_second_copy)
            wire_write_record(&writer, &record);
        if (lies) {
            write_lie(&writer, record);
            victim = &sim_ends[sender == sim_ends[0].plugin->link];
            /* The refusal must be of this record, and not of one that follows from it. */
            break;
        }
    }
    return WIRE_FRAME_SIZE - writer.left;
}

/* After the first chunks. */
static void break_in_mid_transfer(void)
{
    sim_loop_turn(sim_ends[0].plugin->loop);
    sim_link_move(sim_ends[0].plugin->link, LANE_BIT(0), 1);
    sim_loop_turn(sim_ends[1].plugin->loop);
    sim_link_move(sim_ends[1].plugin->link, LANE_BIT(0), 4);
    sim_link_break(sim_ends[0].plugin->link, 0, 0, true);
}

static void a_lie_ends_the_session(void **state)
{
    forgery = *state;
    victim = NULL;
    sim_fabric = (struct sim_fabric){
        .traits = {.queue_depth = 16, .max_write = 1000}, .lane_count = 1, .forge = forge};
    sim_open();
    if (!victim)
        sim_fetch((struct sim_fetch){.size = forgery->size, .flags = forgery->flags});
    if (forgery->needs_fault)
        break_in_mid_transfer();
    for (int turn = 0; turn < 100 && !victim; turn++) {
        sim_now += 10 * NS_PER_MS;
        sim_run(1);
    }
    const struct sim_end *told = victim;
    dtf_error down = {0};
    if (told) {
        sim_loop_turn(told->plugin->loop);
        down = told->down;
    }
    sim_close();
    assert_non_null(told);
    assert_contains(down.message, "it sent a message that breaks the protocol");
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(forgeries)];
    for (size_t i = 0; i < COUNT_OF(forgeries); i++)
        tests[i] = (struct CMUnitTest){.name = forgeries[i].name,
                                       .test_func = a_lie_ends_the_session,
                                       .initial_state = (void *)&forgeries[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
