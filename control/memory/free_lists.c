#include "control/memory/free_lists.h"

/* Entries of the size's own class that are looked at; only those of higher classes are sure to fit. */
#define MAX_PROBES 8

struct size_class {
    unsigned level;
    unsigned step;
};

static struct size_class class_of(size_t size)
{
    unsigned level = 63 - (unsigned)__builtin_clzll(size | FREE_LIST_STEPS);
    return (struct size_class){level, (unsigned)(size >> (level - FREE_LIST_STEP_BITS)) % FREE_LIST_STEPS};
}

void free_lists_add(struct free_lists *lists, struct free_entry *entry)
{
    struct size_class at = class_of(entry->size);
    LIST_INSERT_HEAD(&lists->lists[at.level][at.step], entry, link);
    lists->steps[at.level] |= 1u << at.step;
    lists->levels |= UINT64_C(1) << at.level;
}

void free_lists_remove(struct free_lists *lists, struct free_entry *entry)
{
    struct size_class at = class_of(entry->size);
    LIST_REMOVE(entry, link);
    if (LIST_EMPTY(&lists->lists[at.level][at.step]))
        lists->steps[at.level] &= ~(1u << at.step);
    if (!lists->steps[at.level])
        lists->levels &= ~(UINT64_C(1) << at.level);
}

struct free_entry *free_lists_find(const struct free_lists *lists, size_t size)
{
    struct size_class at = class_of(size);
    struct free_entry *entry = LIST_FIRST(&lists->lists[at.level][at.step]);
    for (int probes = 0; entry && probes < MAX_PROBES; probes++, entry = LIST_NEXT(entry, link))
        if (entry->size >= size)
            return entry;

    uint32_t steps = lists->steps[at.level] & (~1u << at.step);
    if (!steps) {
        uint64_t levels = lists->levels & (~UINT64_C(1) << at.level);
        if (!levels)
            return NULL;
        at.level = (unsigned)__builtin_ctzll(levels);
        steps = lists->steps[at.level];
    }
    return LIST_FIRST(&lists->lists[at.level][__builtin_ctz(steps)]);
}
