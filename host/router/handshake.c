#include "host/router/handshake.h"

#include "base/bytes.h"
#include "base/error.h"

static void write_field(struct writer *writer, const void *data, size_t size)
{
    write_u16(writer, (uint16_t)size);
    write_bytes(writer, data, size);
}

size_t handshake_encode(const struct handshake *handshake, uint8_t data[ROUTER_MAX_HANDSHAKE])
{
    if (handshake->body.size > DTF_PLUGIN_MAX_HANDSHAKE)
        return 0;
    struct writer writer = writer_of(data, ROUTER_MAX_HANDSHAKE);
    write_u16(&writer, HANDSHAKE_VERSION);
    write_u8(&writer, (uint8_t)handshake->kind);
    write_u8(&writer, (uint8_t)handshake->flags);
    write_u64(&writer, handshake->instance);
    write_u64(&writer, handshake->session);
    write_u32(&writer, handshake->code);
    write_field(&writer, handshake->task, strlen(handshake->task));
    write_field(&writer, handshake->transport, strlen(handshake->transport));
    write_field(&writer, handshake->body.data, handshake->body.size);
    return writer.failed ? 0 : ROUTER_MAX_HANDSHAKE - writer.left;
}

static void read_string(struct reader *reader, char *text, size_t capacity)
{
    size_t size = read_u16(reader);
    if (size >= capacity) {
        reader->failed = true;
        size = 0;
    }
    read_bytes(reader, text, size);
    text[size] = '\0';
    reader->failed |= strlen(text) != size;
}

dtf_code handshake_decode(dtf_bytes bytes, struct handshake *handshake, dtf_error *error)
{
    struct reader reader = reader_of(bytes.data, bytes.size);
    unsigned version = read_u16(&reader);
    if (!reader.failed && version != HANDSHAKE_VERSION)
        return error_set(
            error, DTF_FAILED_PRECONDITION,
            "got a handshake of version %u where %d was expected; run the same release of dtf on "
            "both nodes",
            version, HANDSHAKE_VERSION);

    unsigned kind = read_u8(&reader);
    handshake->flags = read_u8(&reader);
    handshake->instance = read_u64(&reader);
    handshake->session = read_u64(&reader);
    uint32_t code = read_u32(&reader);
    read_string(&reader, handshake->task, sizeof handshake->task);
    read_string(&reader, handshake->transport, sizeof handshake->transport);
    handshake->body.size = read_u16(&reader);
    handshake->body.data = read_span(&reader, handshake->body.size);
    if (reader.failed || kind < HANDSHAKE_OFFER || kind > HANDSHAKE_CROSSED || !handshake->task[0] ||
        handshake->body.size > DTF_PLUGIN_MAX_HANDSHAKE)
        return error_set(error, DTF_FAILED_PRECONDITION, "got a handshake of %zu bytes that does not parse",
                         bytes.size);

    handshake->kind = (enum handshake_kind)kind;
    handshake->code = DTF_OK;
    if (kind == HANDSHAKE_PLUGIN_ERROR || kind == HANDSHAKE_REFUSAL)
        handshake->code = code == DTF_OK || code > DTF_UNAUTHENTICATED ? DTF_UNKNOWN : (dtf_code)code;
    return DTF_OK;
}
