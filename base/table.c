#include "base/table.h"

#include <stdlib.h>

/* Below this many buckets a walk is cheap, and a table that fills and empties never calls malloc. */
#define TRIMMED_BUCKETS 1024
#define SPARSE_BUCKETS_PER_ENTRY 8

void table_init(struct table *table)
{
    *table = (struct table){.buckets = &table->only_bucket};
}

void table_free(struct table *table)
{
    if (table->buckets != &table->only_bucket)
        free(table->buckets);
}

void table_resize(struct table *table, size_t mask)
{
    struct table_entry **buckets = calloc(mask + 1, sizeof(struct table_entry *));
    if (!buckets)
        return;
    for (size_t i = 0; i <= table->mask; i++) {
        struct table_entry *entry = table->buckets[i];
        if (entry)
            entry->previous->next = NULL;
        while (entry) {
            struct table_entry *next = entry->next;
            bucket_append(&buckets[entry->hash & mask], entry);
            entry = next;
        }
    }
    table_free(table);
    table->buckets = buckets;
    table->mask = mask;
}

void table_trim(struct table *table)
{
    size_t mask = table->mask;
    while (mask >= TRIMMED_BUCKETS && table->count < mask / SPARSE_BUCKETS_PER_ENTRY)
        mask /= 2;
    if (mask != table->mask)
        table_resize(table, mask);
}

struct table_entry *table_any(const struct table *table, size_t *cursor)
{
    for (; table->count > 0 && *cursor <= table->mask; ++*cursor)
        if (table->buckets[*cursor])
            return table->buckets[*cursor];
    return NULL;
}

struct table_entry *table_after(const struct table *table, const struct table_entry *entry)
{
    if (entry && entry->next != table->buckets[entry->hash & table->mask])
        return entry->next;
    return table_any(table, &(size_t){entry ? (entry->hash & table->mask) + 1 : 0});
}
