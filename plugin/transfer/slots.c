#include "plugin/transfer/slots.h"

#include <stdlib.h>

#define FIRST_COUNT (UINT32_C(1) << SLOTS_FIRST_BITS)

void slots_init(struct slots *slots, size_t record_size)
{
    *slots = (struct slots){.record_size = record_size};
    pthread_mutex_init(&slots->lock, NULL);
}

void slots_destroy(struct slots *slots)
{
    for (size_t i = 0; i < SLOTS_SEGMENTS; i++)
        free(slots->segments[i]);
    pthread_mutex_destroy(&slots->lock);
}

static unsigned segment_of(uint32_t index)
{
    return index < FIRST_COUNT ? 0 : 32 - SLOTS_FIRST_BITS - (unsigned)__builtin_clz(index);
}

static uint32_t segment_start(unsigned segment)
{
    return segment == 0 ? 0 : FIRST_COUNT << (segment - 1);
}

struct slot *slots_at(struct slots *slots, uint32_t index)
{
    if (index >= WIRE_MAX_SLOTS)
        return NULL;
    unsigned segment = segment_of(index);
    char *records = atomic_load_explicit(&slots->segments[segment], memory_order_acquire);
    return records ? (struct slot *)(records + (index - segment_start(segment)) * slots->record_size) : NULL;
}

static struct slot *take_unused(struct slots *slots)
{
    if (slots->used == WIRE_MAX_SLOTS)
        return NULL;
    unsigned segment = segment_of(slots->used);
    if (!slots->segments[segment])
        slots->segments[segment] = calloc(segment == 0 ? FIRST_COUNT : slots->used, slots->record_size);
    struct slot *slot = slots_at(slots, slots->used);
    if (slot)
        atomic_store_explicit(&slot->id, slots->used++, memory_order_relaxed);
    return slot;
}

struct slot *slots_take(struct slots *slots)
{
    pthread_mutex_lock(&slots->lock);
    if (!slots->free)
        slots->free = atomic_exchange(&slots->given_back, NULL);
    struct slot *slot = slots->free;
    if (slot)
        slots->free = slot->next_free;
    else
        slot = take_unused(slots);
    pthread_mutex_unlock(&slots->lock);
    if (slot) {
        uint64_t id = atomic_load_explicit(&slot->id, memory_order_relaxed);
        atomic_store_explicit(&slot->id, id + WIRE_MAX_SLOTS, memory_order_relaxed);
    }
    return slot;
}

void slots_give_back(struct slots *slots, struct slot *slot)
{
    struct slot *head = atomic_load_explicit(&slots->given_back, memory_order_relaxed);
    do
        slot->next_free = head;
    while (!atomic_compare_exchange_weak(&slots->given_back, &head, slot));
}
