/* A live session whose frames are changed on their way. Whatever they say, each end must stay inside its
 * buffers, complete everything once, and close. */
#include "base/macros.h"
#include "plugin/transfer/records.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/sim/script.h"

#define MAX_LIES 16
#define REMEMBERED 16

enum lie_kind {
    LIE_BYTES,  /* Adds the script's own bytes. */
    LIE_FLIP,   /* Changes a byte. */
    LIE_CUT,    /* Drops the frame's end. */
    LIE_ALTER,  /* Changes a field of one of its records. */
    LIE_REPLAY, /* Adds a record that was seen before, with a field changed. */
    LIE_KINDS
};

struct lie {
    enum lie_kind kind;
    unsigned where;
    unsigned field;
    uint64_t change;
    dtf_bytes bytes;
};

static struct {
    struct lie lies[MAX_LIES];
    unsigned planned;
    unsigned told;
    struct wire_record seen[REMEMBERED]; /* Without their bytes. */
    unsigned seen_count;
} liar;

static void plan_lie(struct reader *script)
{
    struct lie lie = {.kind = read_u8(script) % LIE_KINDS};
    lie.where = read_u8(script);
    lie.field = read_u8(script);
    lie.change = (uint64_t)(int64_t)(int8_t)read_u8(script) << lie.field / 8 * 2;
    if (lie.kind == LIE_BYTES)
        lie.bytes = (dtf_bytes){read_span(script, lie.where), lie.where};
    if (!script->failed && liar.planned < MAX_LIES)
        liar.lies[liar.planned++] = lie;
}

/* Only what the type has on the wire may be set. */
static void alter(struct wire_record *record, const struct lie *lie)
{
    static const uint8_t filler[WIRE_MAX_PAYLOAD];
    uint64_t *numbers[] = {&record->id, &record->offset, &record->length, &record->target.address};
    unsigned field = lie->field % 8;
    if (field < COUNT_OF(numbers))
        *numbers[field] += lie->change;
    else if (field == 4)
        record->flags ^= lie->change % 4;
    else if (field == 5)
        record->type = (uint8_t)(WIRE_HELLO + lie->change % (WIRE_TYPE_END - WIRE_HELLO));
    else if (field == 6)
        record->payload = (dtf_bytes){filler, (record->payload.size + lie->change) % sizeof filler};
    else
        record->target.key_count = lie->change % (WIRE_MAX_BUNDLES + 1);
    record->target.rails = (rail_set)((1U << record->target.key_count) - 1);
}

static size_t rewrite(uint8_t *frame, size_t size, const struct lie *lie)
{
    uint8_t original[WIRE_FRAME_SIZE];
    struct reader reader = reader_of(memcpy(original, frame + WIRE_HEADER_SIZE, size - WIRE_HEADER_SIZE),
                                     size - WIRE_HEADER_SIZE);
    struct writer writer = writer_of(frame + WIRE_HEADER_SIZE, WIRE_FRAME_SIZE - WIRE_HEADER_SIZE);
    for (unsigned i = 0; reader.left > 0; i++) {
        struct wire_record record = {.code = DTF_ABORTED};
        require(wire_read_record(&reader, &record));
        struct wire_record *seen = &liar.seen[liar.seen_count++ % REMEMBERED];
        *seen = record;
        seen->key = seen->metadata = seen->payload = (dtf_bytes){0};
        if (lie && lie->kind == LIE_ALTER && i == lie->where % 4)
            alter(&record, lie);
        wire_write_record(&writer, &record);
    }
    if (lie && lie->kind == LIE_REPLAY && liar.seen_count > 0) {
        struct wire_record record =
            liar.seen[(liar.seen_count - 1 - lie->where % liar.seen_count) % REMEMBERED];
        alter(&record, lie);
        wire_write_record(&writer, &record);
    }
    if (lie && lie->kind == LIE_BYTES)
        write_bytes(&writer, lie->bytes.data, lie->bytes.size);
    return WIRE_FRAME_SIZE - writer.left;
}

static size_t forge(const struct link *sender, uint8_t *frame, size_t size)
{
    (void)sender;
    const struct lie *lie = liar.told < liar.planned ? &liar.lies[liar.told++] : NULL;
    size = rewrite(frame, size, lie);
    if (lie && lie->kind == LIE_FLIP)
        frame[lie->where % size] ^= (uint8_t)lie->field;
    return lie && lie->kind == LIE_CUT ? lie->where % size : size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    memset(&liar, 0, sizeof liar);
    sim_fabric.forge = forge;
    script_play(data, size, plan_lie);
    return 0;
}
