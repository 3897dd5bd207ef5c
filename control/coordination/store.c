#include "control/coordination/store.h"

#include "base/error.h"

#include <dtf/coordination.h>

#include <stdlib.h>

struct entry {
    struct table_entry link;
    grpc_slice reply;
    size_t value_size, key_size;
    char key[];
};

void store_init(struct store *store, uint64_t seed)
{
    *store = (struct store){.seed = seed};
    table_init(&store->entries);
}

void store_free(struct store *store)
{
    TABLE_DRAIN(struct entry, entry, &store->entries, link) {
        table_remove(&store->entries, &entry->link);
        grpc_slice_unref(entry->reply);
        free(entry);
    }
    table_free(&store->entries);
}

dtf_code store_check(const char *what, size_t key_size, size_t value_size, dtf_error *error)
{
    if (key_size == 0 || key_size > DTF_MAX_STORE_KEY)
        return error_set(error, DTF_INVALID_ARGUMENT, "the %s has %zu bytes; it may have 1 to %d", what,
                         key_size, DTF_MAX_STORE_KEY);
    if (value_size > DTF_MAX_STORE_VALUE)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the value has %zu bytes, and the limit is %d; publish it as a tensor", value_size,
                         DTF_MAX_STORE_VALUE);
    return DTF_OK;
}

static struct entry *find(const struct store *store, dtf_bytes key)
{
    TABLE_FOR_EACH_MATCH(struct entry, entry, &store->entries, hash_bytes(store->seed, key), link)
        if (bytes_equal((dtf_bytes){entry->key, entry->key_size}, key))
            return entry;
    return NULL;
}

dtf_code store_set(struct store *store, dtf_bytes key, size_t value_size, grpc_slice reply, dtf_error *error)
{
    struct entry *entry = find(store, key);
    size_t bytes = (entry ? store->bytes - entry->value_size : store->bytes + key.size) + value_size;
    if (bytes > DTF_MAX_STORE_BYTES)
        return error_set(
            error, DTF_RESOURCE_EXHAUSTED,
            "the store would pass its limit of %d bytes; replace values that are no longer needed",
            DTF_MAX_STORE_BYTES);
    if (entry) {
        grpc_slice_unref(entry->reply);
    } else {
        if (store->entries.count == DTF_MAX_STORE_ENTRIES)
            return error_set(error, DTF_RESOURCE_EXHAUSTED,
                             "the store has %d keys, which is its limit; use keys again",
                             DTF_MAX_STORE_ENTRIES);
        entry = malloc(sizeof *entry + key.size);
        if (!entry)
            return error_set(error, DTF_RESOURCE_EXHAUSTED, "the coordinator is out of memory");
        entry->link.hash = hash_bytes(store->seed, key);
        entry->key_size = key.size;
        memcpy(entry->key, key.data, key.size);
        table_append(&store->entries, &entry->link);
    }
    entry->reply = grpc_slice_ref(reply);
    entry->value_size = value_size;
    store->bytes = bytes;
    return DTF_OK;
}

const grpc_slice *store_find(const struct store *store, dtf_bytes key)
{
    struct entry *entry = find(store, key);
    return entry ? &entry->reply : NULL;
}
