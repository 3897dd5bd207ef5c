/* Free blocks, sorted into size classes so that one that fits is found in constant time: each power of two is
 * cut into FREE_LIST_STEPS classes, and bitmaps say which hold a block (two-level segregated fit). Not
 * thread-safe. All zeros is empty. */
#ifndef DTF_CONTROL_FREE_LISTS_H
#define DTF_CONTROL_FREE_LISTS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define FREE_LIST_LEVELS 64
#define FREE_LIST_STEP_BITS 4
#define FREE_LIST_STEPS (1 << FREE_LIST_STEP_BITS)

struct free_entry {
    LIST_ENTRY(free_entry) link;
    size_t size; /* At least FREE_LIST_STEPS, at most SIZE_MAX / 2, and unchanged while it is listed. */
};

struct free_lists {
    uint64_t levels;
    uint32_t steps[FREE_LIST_LEVELS];
    LIST_HEAD(, free_entry) lists[FREE_LIST_LEVELS][FREE_LIST_STEPS];
};

void free_lists_add(struct free_lists *lists, struct free_entry *entry);
void free_lists_remove(struct free_lists *lists, struct free_entry *entry);

/* An entry of at least `size`, still listed, or NULL. It may miss one that is under a sixteenth larger. */
struct free_entry *free_lists_find(const struct free_lists *lists, size_t size);

#endif
