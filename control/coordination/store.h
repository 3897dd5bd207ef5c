/* A session's keys and values, within their limits. Not thread-safe. */
#ifndef DTF_CONTROL_COORDINATION_STORE_H
#define DTF_CONTROL_COORDINATION_STORE_H

#include "base/names.h"
#include "base/table.h"

#include <grpc/slice.h>

struct store {
    struct table entries;
    size_t bytes;
    uint64_t seed;
};

void store_init(struct store *store, uint64_t seed);
void store_free(struct store *store);

/* For a key or a barrier's name, which `what` says, and the size of a value. */
dtf_code store_check(const char *what, size_t key_size, size_t value_size, dtf_error *error);

/* A value is kept as the reply to a Get, so that any number of those share its bytes. Takes a reference. */
dtf_code store_set(struct store *store, dtf_bytes key, size_t value_size, grpc_slice reply, dtf_error *error);

/* NULL if it isn't set. Valid until it is set again. */
const grpc_slice *store_find(const struct store *store, dtf_bytes key);

#endif
