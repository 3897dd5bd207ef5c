/* A hash table of entries that are embedded in their owners. Entries with equal hashes keep their order, and
 * adding one never fails. Not thread-safe. Every small tensor passes through it, so it is mostly inline. */
#ifndef DTF_BASE_TABLE_H
#define DTF_BASE_TABLE_H

#include "base/hash.h"

struct table_entry {
    struct table_entry *next, *previous; /* A ring of one bucket's entries. */
    uint64_t hash;
};

struct table {
    struct table_entry **buckets;
    size_t mask;
    size_t count;
    struct table_entry *only_bucket; /* Until it has grown. */
};

/* The table must not be moved afterwards. */
void table_init(struct table *table);
/* Leaves the entries to their owners. */
void table_free(struct table *table);

/* Without memory the table stays as it is, which is only slower. */
void table_resize(struct table *table, size_t mask);
/* Gives up the buckets that an earlier crowd left, so that a walk costs in proportion to the entries. */
void table_trim(struct table *table);

/* Some entry, or NULL, for emptying the table. `*cursor` starts at 0; nothing may be added meanwhile. */
struct table_entry *table_any(const struct table *table, size_t *cursor);

/* The next entry in no particular order, from NULL to NULL. */
struct table_entry *table_after(const struct table *table, const struct table_entry *entry);

static inline void bucket_append(struct table_entry **head, struct table_entry *entry)
{
    if (!*head) {
        *head = entry->next = entry->previous = entry;
        return;
    }
    entry->next = *head;
    entry->previous = (*head)->previous;
    entry->previous->next = entry;
    (*head)->previous = entry;
}

/* For these two, entry->hash must be set. */
static inline void table_append(struct table *table, struct table_entry *entry)
{
    if (++table->count > table->mask)
        table_resize(table, table->mask * 2 + 1);
    bucket_append(&table->buckets[entry->hash & table->mask], entry);
}

static inline void table_prepend(struct table *table, struct table_entry *entry)
{
    table_append(table, entry);
    table->buckets[entry->hash & table->mask] = entry;
}

static inline void table_remove(struct table *table, struct table_entry *entry)
{
    struct table_entry **head = &table->buckets[entry->hash & table->mask];
    entry->previous->next = entry->next;
    entry->next->previous = entry->previous;
    if (*head == entry)
        *head = entry->next == entry ? NULL : entry->next;
    table->count--;
}

/* The first entry with this hash, and the one after `entry` with the same, or NULL. */
static inline struct table_entry *table_first(const struct table *table, uint64_t hash)
{
    struct table_entry *head = table->buckets[hash & table->mask];
    for (struct table_entry *entry = head; entry; entry = entry->next == head ? NULL : entry->next)
        if (entry->hash == hash)
            return entry;
    return NULL;
}

static inline struct table_entry *table_next(const struct table *table, const struct table_entry *entry)
{
    const struct table_entry *head = table->buckets[entry->hash & table->mask];
    for (struct table_entry *next = entry->next; next != head; next = next->next)
        if (next->hash == entry->hash)
            return next;
    return NULL;
}

static inline void *table_owner(struct table_entry *entry, size_t offset)
{
    return entry ? (char *)entry - offset : NULL;
}

/* Declares `item` as each `type` whose entry `member` has the hash. The body may not change the table and go
 * on. */
#define TABLE_FOR_EACH_MATCH(type, item, table, hash, member)                                                \
    for (__typeof__(type) *(item) = table_owner(table_first(table, hash), offsetof(type, member)); (item);   \
         (item) = table_owner(table_next(table, &(item)->member), offsetof(type, member)))

/* The same for every item. */
#define TABLE_FOR_EACH(type, item, table, member)                                                            \
    for (__typeof__(type) *(item) = table_owner(table_after(table, NULL), offsetof(type, member)); (item);   \
         (item) = table_owner(table_after(table, &(item)->member), offsetof(type, member)))

/* For every item too, but the body must remove each. */
#define TABLE_DRAIN(type, item, table, member)                                                               \
    for (size_t cursor = 0, once = 1; once; once = 0)                                                        \
        for (__typeof__(type) *(item);                                                                       \
             ((item) = table_owner(table_any(table, &cursor), offsetof(type, member)));)

#endif
