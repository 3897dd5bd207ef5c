#include "control/table.h"

#include "base/macros.h"

#include <stdlib.h>

#define FIRST_BUCKETS 64
/* Below this many buckets a walk is cheap, and a table that fills and empties never calls malloc. */
#define TRIMMED_BUCKETS 1024
#define SPARSE_BUCKETS_PER_LINK 8

bool table_init(struct table *table)
{
    *table = (struct table){calloc(FIRST_BUCKETS, sizeof(struct link *)), FIRST_BUCKETS - 1, 0};
    return table->buckets != NULL;
}

void table_free(struct table *table)
{
    free(table->buckets);
    table->buckets = NULL;
}

static void ring_append(struct link **head, struct link *link)
{
    if (!*head) {
        *head = link->next = link->previous = link;
        return;
    }
    link->next = *head;
    link->previous = (*head)->previous;
    link->previous->next = link;
    (*head)->previous = link;
}

/* Without memory the table stays as it is, which is only slower. */
OUT_OF_LINE static void resize(struct table *table, size_t mask)
{
    struct link **buckets = calloc(mask + 1, sizeof(struct link *));
    if (!buckets)
        return;
    for (size_t i = 0; i <= table->mask; i++) {
        struct link *link = table->buckets[i];
        if (link)
            link->previous->next = NULL;
        while (link) {
            struct link *next = link->next;
            ring_append(&buckets[link->hash & mask], link);
            link = next;
        }
    }
    free(table->buckets);
    table->buckets = buckets;
    table->mask = mask;
}

void table_trim(struct table *table)
{
    size_t mask = table->mask;
    while (mask >= TRIMMED_BUCKETS && table->count < mask / SPARSE_BUCKETS_PER_LINK)
        mask /= 2;
    if (mask != table->mask)
        resize(table, mask);
}

void table_append(struct table *table, struct link *link)
{
    if (++table->count > table->mask)
        resize(table, table->mask * 2 + 1);
    ring_append(&table->buckets[link->hash & table->mask], link);
}

void table_prepend(struct table *table, struct link *link)
{
    table_append(table, link);
    table->buckets[link->hash & table->mask] = link;
}

void table_remove(struct table *table, struct link *link)
{
    struct link **head = &table->buckets[link->hash & table->mask];
    link->previous->next = link->next;
    link->next->previous = link->previous;
    if (*head == link)
        *head = link->next == link ? NULL : link->next;
    table->count--;
}

struct link *table_next(const struct table *table, const struct link *link)
{
    const struct link *head = table->buckets[link->hash & table->mask];
    for (struct link *next = link->next; next != head; next = next->next)
        if (next->hash == link->hash)
            return next;
    return NULL;
}

struct link *table_first(const struct table *table, uint64_t hash)
{
    struct link *head = table->buckets[hash & table->mask];
    for (struct link *link = head; link; link = link->next == head ? NULL : link->next)
        if (link->hash == hash)
            return link;
    return NULL;
}

struct link *table_any(const struct table *table, size_t *cursor)
{
    for (; table->count > 0 && *cursor <= table->mask; ++*cursor)
        if (table->buckets[*cursor])
            return table->buckets[*cursor];
    return NULL;
}
