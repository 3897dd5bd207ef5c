#include "plugin/transfer/wire.h"

#include "base/error.h"

enum field {
    ID = 1,
    OFFSET = 2,
    LENGTH = 4,
    TARGET = 8,
    CODE = 16,
    KEY = 32,
    METADATA = 64,
    PAYLOAD = 128
};

#define FIXED_SIZE(fields)                                                                                   \
    (2 + 8 * (!!((fields)&ID) + !!((fields)&OFFSET) + !!((fields)&LENGTH)) + !!((fields)&TARGET) +           \
     !!((fields)&CODE) + 2 * (!!((fields)&KEY) + !!((fields)&METADATA) + !!((fields)&PAYLOAD)))
#define KEYS_SIZE(count) ((count) ? 9 + 4 * (size_t)(count) : 0)
#define LAYOUT(fields)                                                                                       \
    {                                                                                                        \
        (fields), FIXED_SIZE(fields)                                                                         \
    }

static const struct layout {
    uint8_t fields;
    uint8_t fixed_size;
} layouts[WIRE_TYPE_END] = {
    [WIRE_HELLO] = LAYOUT(KEY | PAYLOAD),
    [WIRE_PING] = LAYOUT(0),
    [WIRE_PONG] = LAYOUT(0),
    [WIRE_BYE] = LAYOUT(PAYLOAD),
    [WIRE_REQUEST] = LAYOUT(ID | LENGTH | TARGET | KEY | METADATA),
    [WIRE_GRANT] = LAYOUT(ID | OFFSET | LENGTH | TARGET),
    [WIRE_ACK] = LAYOUT(ID),
    [WIRE_CANCEL] = LAYOUT(ID),
    [WIRE_INLINE] = LAYOUT(ID | METADATA | PAYLOAD),
    [WIRE_OFFER] = LAYOUT(ID | LENGTH | METADATA),
    [WIRE_LANDED] = LAYOUT(ID | OFFSET | LENGTH),
    [WIRE_ENDED] = LAYOUT(ID | LENGTH | CODE | PAYLOAD),
    [WIRE_RESUME] = LAYOUT(ID | OFFSET),
    [WIRE_START] = LAYOUT(ID),
    [WIRE_FAULT] = LAYOUT(PAYLOAD),
    [WIRE_HANDSHAKE] = LAYOUT(PAYLOAD),
};

_Static_assert(WIRE_HEADER_SIZE + FIXED_SIZE(0xff) + KEYS_SIZE(WIRE_MAX_RAILS) + DTF_PLUGIN_MAX_KEY +
                           DTF_PLUGIN_MAX_METADATA <=
                       WIRE_FRAME_SIZE &&
                   WIRE_MAX_PAYLOAD <= DTF_PLUGIN_MAX_KEY,
               "every record fits in a frame");

void wire_write_handshake(struct writer *writer, const struct wire_handshake *handshake)
{
    write_u32(writer, WIRE_MAGIC);
    write_u16(writer, WIRE_VERSION);
    write_u16(writer, handshake->epoch);
    write_u64(writer, handshake->session);
    write_bytes(writer, handshake->token, WIRE_TOKEN_SIZE);
}

dtf_code wire_read_handshake(struct reader *reader, struct wire_handshake *handshake, dtf_error *error)
{
    uint32_t magic = read_u32(reader);
    unsigned version = read_u16(reader);
    if (magic == WIRE_MAGIC && !reader->failed && version != WIRE_VERSION)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "the ends speak wire versions %u and %d; install the same release on both", version,
                         WIRE_VERSION);
    handshake->epoch = read_u16(reader);
    handshake->session = read_u64(reader);
    read_bytes(reader, handshake->token, WIRE_TOKEN_SIZE);
    if (magic != WIRE_MAGIC || reader->failed)
        return error_set(error, DTF_INVALID_ARGUMENT, "the handshake is malformed");
    return DTF_OK;
}

bool wire_token_matches(const uint8_t token[WIRE_TOKEN_SIZE], dtf_bytes shown)
{
    if (shown.size != WIRE_TOKEN_SIZE)
        return false;
    unsigned difference = 0;
    for (size_t i = 0; i < WIRE_TOKEN_SIZE; i++)
        difference |= token[i] ^ ((const uint8_t *)shown.data)[i];
    return difference == 0;
}

void wire_write_header(void *frame, struct wire_header header)
{
    struct writer writer = writer_of(frame, WIRE_HEADER_SIZE);
    write_u16(&writer, WIRE_VERSION);
    write_u16(&writer, header.epoch);
    write_u32(&writer, header.consumed);
}

bool wire_read_header(struct reader *reader, struct wire_header *header)
{
    unsigned version = read_u16(reader);
    header->epoch = read_u16(reader);
    header->consumed = read_u32(reader);
    return !reader->failed && version == WIRE_VERSION;
}

size_t wire_bare_size(enum wire_type type)
{
    return layouts[type].fixed_size + (layouts[type].fields & TARGET ? KEYS_SIZE(WIRE_MAX_RAILS) : 0);
}

size_t wire_record_size(const struct wire_record *record)
{
    return layouts[record->type].fixed_size + KEYS_SIZE(record->target.key_count) + record->key.size +
           record->metadata.size + record->payload.size;
}

static inline void write_sized(struct writer *writer, dtf_bytes bytes)
{
    write_u16(writer, (uint16_t)bytes.size);
    write_bytes(writer, bytes.data, bytes.size);
}

static inline void write_target(struct writer *writer, const struct wire_target *target)
{
    write_u8(writer, target->key_count);
    if (target->key_count == 0)
        return;
    write_u8(writer, target->near);
    write_u64(writer, target->address);
    for (unsigned i = 0; i < target->key_count; i++)
        write_u32(writer, target->keys[i]);
}

void wire_write_record(struct writer *writer, const struct wire_record *record)
{
    /* A local cursor stays in registers: stores through it could otherwise alias it. */
    struct writer out = *writer;
    unsigned fields = layouts[record->type].fields;
    write_u8(&out, record->type);
    write_u8(&out, record->flags);
    if (fields & ID)
        write_u64(&out, record->id);
    if (fields & OFFSET)
        write_u64(&out, record->offset);
    if (fields & LENGTH)
        write_u64(&out, record->length);
    if (fields & TARGET)
        write_target(&out, &record->target);
    if (fields & CODE)
        write_u8(&out, record->code);
    if (fields & KEY)
        write_sized(&out, record->key);
    if (fields & METADATA)
        write_sized(&out, record->metadata);
    if (fields & PAYLOAD)
        write_sized(&out, record->payload);
    *writer = out;
}

static inline dtf_bytes read_sized(struct reader *reader, size_t limit)
{
    size_t size = read_u16(reader);
    reader->failed |= size > limit;
    return (dtf_bytes){read_span(reader, size), size};
}

static inline void read_target(struct reader *reader, struct wire_target *target)
{
    target->key_count = read_u8(reader);
    target->near = target->key_count ? read_u8(reader) : 0;
    target->address = target->key_count ? read_u64(reader) : 0;
    reader->failed |= target->key_count > WIRE_MAX_RAILS;
    for (unsigned i = 0; i < target->key_count && !reader->failed; i++)
        target->keys[i] = read_u32(reader);
}

bool wire_read_record(struct reader *reader, struct wire_record *record)
{
    struct reader in = *reader;
    record->type = read_u8(&in);
    record->flags = read_u8(&in);
    if (record->type < WIRE_HELLO || record->type >= WIRE_TYPE_END ||
        (record->flags & ~(WIRE_EXPECTED | WIRE_HAS_TARGET)))
        return false;
    unsigned fields = layouts[record->type].fields;
    if (fields & ID)
        record->id = read_u64(&in);
    record->offset = fields & OFFSET ? read_u64(&in) : 0;
    record->length = fields & LENGTH ? read_u64(&in) : 0;
    in.failed |= record->length > UINT64_MAX - record->offset;
    if (fields & TARGET) {
        read_target(&in, &record->target);
        in.failed |= record->length > UINT64_MAX - record->target.address;
    }
    if (fields & CODE) {
        record->code = read_u8(&in);
        in.failed |= record->code == DTF_OK || record->code > DTF_UNAUTHENTICATED;
    }
    if (fields & KEY)
        record->key = read_sized(&in, DTF_PLUGIN_MAX_KEY);
    if (fields & METADATA)
        record->metadata = read_sized(&in, DTF_PLUGIN_MAX_METADATA);
    if (fields & PAYLOAD)
        record->payload = read_sized(&in, WIRE_MAX_PAYLOAD);
    *reader = in;
    return !in.failed;
}
