/* The data sink of one fetch: which bytes the peer may write, and which have arrived. All zeros is closed. */
#ifndef DTF_TRANSFER_LANDING_H
#define DTF_TRANSFER_LANDING_H

#include "plugin/transfer/side.h"

struct landing {
    const dtf_buffer *buffer;
    uint64_t granted; /* Grants run from the start, without a gap. */
    uint64_t landed;
    uint64_t coming; /* The final value of `landed`: `granted`, unless the peer stopped early. */
    const struct link_memory *memory; /* The buffer's registration. Without, each grant is one of `pieces`. */
    SLIST_HEAD(, piece) pieces;

    /* Chunks arrive out of order. All before `whole` has landed; before `mark`, `missing` bytes haven't. */
    uint64_t whole;
    uint64_t mark;
    uint64_t missing;
    uint64_t furthest;
    uint64_t edges; /* A checksum of where the chunks begin and end. */
};

/* Grants nothing yet. `buffer` must last until it is closed. True if the buffer is registered, so that one
 * grant can cover it. */
bool landing_open(struct landing *landing, struct side *side, const dtf_buffer *buffer);
/* No write may be able to land any more. */
void landing_close(struct landing *landing, struct side *side);
/* The same, but it revokes only the grants from the first gap on, so that they can be made again. */
void landing_rewind(struct landing *landing, struct side *side);

/* For a registered buffer. */
struct wire_target landing_target(const struct landing *landing);
void landing_grant_all(struct landing *landing, struct side *side);

/* Grants the next part: fills the record's offset, length and target. False if no piece is free. */
bool landing_grant_next(struct landing *landing, struct side *side, struct wire_record *grant);

/* The buffer, if it needs no pieces and these bytes of it were granted. Else NULL. */
const dtf_buffer *landing_find(const struct landing *landing, uint64_t offset, uint64_t length);

/* A chunk has landed. False if it lies outside what was granted, or if chunks turn out to overlap. */
bool landing_record(struct landing *landing, struct side *side, uint64_t offset, uint64_t length);
/* The peer has written `total` bytes, and will write no more. False if that can't be. */
bool landing_end(struct landing *landing, uint64_t total);

static inline bool landing_is_granted(const struct landing *landing)
{
    return landing->granted == landing->buffer->size;
}

static inline bool landing_is_full(const struct landing *landing)
{
    return landing->landed == landing->buffer->size;
}

/* Whether the peer has no write left to make. */
static inline bool landing_is_quiet(const struct landing *landing)
{
    return landing->landed == landing->coming;
}

#endif
