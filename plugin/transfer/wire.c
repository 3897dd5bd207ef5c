#include "plugin/transfer/wire.h"

#include "base/error.h"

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
                         "the two ends use wire versions %u and %d; install the same release on both",
                         version, WIRE_VERSION);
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
