/* The hash of a block of a model: xxHash's XXH3, of 128 bits, in its canonical byte order. */
#ifndef DTF_HOST_MODEL_DIGEST_H
#define DTF_HOST_MODEL_DIGEST_H

#include "base/buffer.h"

#include <stdint.h>

struct digest {
    uint8_t bytes[16];
};

struct digest digest_of(const void *data, size_t size);

/* Blocks as buffer_read does. */
dtf_code digest_of_buffer(const dtf_buffer *buffer, struct digest *digest, dtf_error *error);

/* For bytes that come in parts. NULL if memory ran out. Release it with free. */
struct digester *digester_create(void);
void digester_add(struct digester *digester, const void *data, size_t size);
/* Of what was added since the last call. */
struct digest digester_take(struct digester *digester);

static inline bool digest_equal(const struct digest *a, const struct digest *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

#endif
