/* Protobuf's integers: seven bits to a byte, the lowest first. */
#ifndef DTF_CONTROL_TRANSFER_VARINT_H
#define DTF_CONTROL_TRANSFER_VARINT_H

#include "base/bytes.h"

#define VARINT_MORE 0x80

static inline size_t varint_size(uint64_t value)
{
    size_t size = 1;
    for (; value >= VARINT_MORE; value >>= 7)
        size++;
    return size;
}

/* Returns its end. */
static inline uint8_t *varint_write(uint8_t *at, uint64_t value)
{
    for (; value >= VARINT_MORE; value >>= 7)
        *at++ = (uint8_t)(value | VARINT_MORE);
    *at++ = (uint8_t)value;
    return at;
}

/* One above 32 bits fails the reader. */
static inline uint32_t varint_read32(struct reader *reader)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 32; shift += 7) {
        uint8_t byte = read_u8(reader);
        value |= (uint64_t)(byte & ~VARINT_MORE) << shift;
        if (!(byte & VARINT_MORE)) {
            reader->failed |= value > UINT32_MAX;
            return (uint32_t)value;
        }
    }
    reader->failed = true;
    return 0;
}

#endif
