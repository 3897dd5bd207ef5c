#include "plugin/transfer/slots.h"

#include "base/macros.h"

#include <stdlib.h>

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

OUT_OF_LINE static struct slot *take_unused(struct slots *slots)
{
    if (slots->used == WIRE_MAX_SLOTS)
        return NULL;
    unsigned segment = slots_segment_of(slots->used);
    if (!slots->segments[segment])
        slots->segments[segment] = calloc(segment == 0 ? SLOTS_FIRST_COUNT : slots->used, slots->record_size);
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
