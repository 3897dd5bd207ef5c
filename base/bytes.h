/* Little-endian encoding. A cursor that runs past its end stays failed, so one check covers a message. */
#ifndef DTF_BASE_BYTES_H
#define DTF_BASE_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct reader {
    const uint8_t *at;
    size_t left;
    bool failed;
};

struct writer {
    uint8_t *at;
    size_t left;
    bool failed;
};

static inline struct reader reader_of(const void *data, size_t size)
{
    struct reader reader = {(const uint8_t *)data, size, false};
    return reader;
}

static inline struct writer writer_of(void *data, size_t size)
{
    struct writer writer = {(uint8_t *)data, size, false};
    return writer;
}

/* The next `size` bytes, in place, or NULL if there aren't that many. */
static inline const void *read_span(struct reader *reader, size_t size)
{
    if (size > reader->left) {
        reader->failed = true;
        reader->left = 0;
        return NULL;
    }
    const uint8_t *span = reader->at;
    if (size > 0)
        reader->at += size;
    reader->left -= size;
    return span;
}

/* Room for the next `size` bytes, or NULL if there isn't that much. */
static inline void *write_span(struct writer *writer, size_t size)
{
    if (size > writer->left) {
        writer->failed = true;
        writer->left = 0;
        return NULL;
    }
    uint8_t *span = writer->at;
    writer->at += size;
    writer->left -= size;
    return span;
}

/* Gives zeros past the end. */
static inline void read_bytes(struct reader *reader, void *data, size_t size)
{
    const void *span = read_span(reader, size);
    if (span)
        memcpy(data, span, size);
    else
        memset(data, 0, size);
}

static inline void write_bytes(struct writer *writer, const void *data, size_t size)
{
    void *span = write_span(writer, size);
    if (span && size > 0)
        memcpy(span, data, size);
}

/* load_* and store_* move a bare pointer, within a span whose size has been checked. */
static inline void store_bytes(uint8_t **at, const void *data, size_t size)
{
    if (size > 0)
        memcpy(*at, data, size);
    *at += size;
}

#define BYTES_INTEGER(bits, from_wire, to_wire)                                                              \
    static inline uint##bits##_t read_u##bits(struct reader *reader)                                         \
    {                                                                                                        \
        uint##bits##_t value;                                                                                \
        read_bytes(reader, &value, sizeof value);                                                            \
        return from_wire(value);                                                                             \
    }                                                                                                        \
    static inline void write_u##bits(struct writer *writer, uint##bits##_t value)                            \
    {                                                                                                        \
        value = to_wire(value);                                                                              \
        write_bytes(writer, &value, sizeof value);                                                           \
    }                                                                                                        \
    static inline uint##bits##_t load_u##bits(const uint8_t **at)                                            \
    {                                                                                                        \
        uint##bits##_t value;                                                                                \
        memcpy(&value, *at, sizeof value);                                                                   \
        *at += sizeof value;                                                                                 \
        return from_wire(value);                                                                             \
    }                                                                                                        \
    static inline void store_u##bits(uint8_t **at, uint##bits##_t value)                                     \
    {                                                                                                        \
        value = to_wire(value);                                                                              \
        store_bytes(at, &value, sizeof value);                                                               \
    }

BYTES_INTEGER(8, (uint8_t), (uint8_t))
BYTES_INTEGER(16, le16toh, htole16)
BYTES_INTEGER(32, le32toh, htole32)
BYTES_INTEGER(64, le64toh, htole64)

#endif
