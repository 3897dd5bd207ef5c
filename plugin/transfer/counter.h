/* A count that one thread writes and any thread reads. It is a plain integer, so it can be a field of the
 * ABI's structs. */
#ifndef DTF_TRANSFER_COUNTER_H
#define DTF_TRANSFER_COUNTER_H

#include <stdint.h>

static inline uint64_t counter_read(const uint64_t *counter)
{
    return __atomic_load_n(counter, __ATOMIC_RELAXED);
}

static inline void counter_add(uint64_t *counter, uint64_t amount)
{
    __atomic_store_n(counter, counter_read(counter) + amount, __ATOMIC_RELAXED);
}

#endif
