/* A pool of equal records that are found by index, never move, and are freed only with the pool. Any thread
 * takes a slot; one thread finds them and gives them back. A record begins with its struct slot. */
#ifndef DTF_TRANSFER_SLOTS_H
#define DTF_TRANSFER_SLOTS_H

#include "plugin/transfer/wire.h"

#include <pthread.h>
#include <stdatomic.h>

#define SLOTS_FIRST_BITS 6
#define SLOTS_FIRST_COUNT (UINT32_C(1) << SLOTS_FIRST_BITS)
#define SLOTS_SEGMENTS (WIRE_SLOT_BITS - SLOTS_FIRST_BITS + 1)

struct slot {
    _Atomic uint64_t id; /* A fetch id. It changes each time that the slot is taken. */
    struct slot *next_free;
};

struct slots {
    size_t record_size;
    _Atomic(char *) segments[SLOTS_SEGMENTS]; /* Each doubles the pool. */
    pthread_mutex_t lock;
    uint32_t used; /* The slots that have ever been taken. */
    struct slot *free;
    _Atomic(struct slot *) given_back;
};

void slots_init(struct slots *slots, size_t record_size);
void slots_destroy(struct slots *slots);

/* A record is all zeros the first time. NULL if WIRE_MAX_SLOTS are taken, or memory ran out. */
struct slot *slots_take(struct slots *slots);
void slots_give_back(struct slots *slots, struct slot *slot);

static inline unsigned slots_segment_of(uint32_t index)
{
    return index < SLOTS_FIRST_COUNT ? 0 : 32 - SLOTS_FIRST_BITS - (unsigned)__builtin_clz(index);
}

/* Any thread. The record at `index`, taken or not, or NULL if the pool hasn't grown that far. */
static inline struct slot *slots_at(struct slots *slots, uint32_t index)
{
    if (index >= WIRE_MAX_SLOTS)
        return NULL;
    unsigned segment = slots_segment_of(index);
    uint32_t start = segment == 0 ? 0 : SLOTS_FIRST_COUNT << (segment - 1);
    char *records = atomic_load_explicit(&slots->segments[segment], memory_order_acquire);
    return records ? (struct slot *)(records + (index - start) * slots->record_size) : NULL;
}

#endif
