/* Tensors of any size in little memory. Most of a large one's blocks are the same pages, mapped again and
 * again. Some have pages and bytes of their own: the first, the last, and the one with the 4 GiB mark among
 * them. */
#ifndef DTF_TESTS_FAULTS_PATTERN_H
#define DTF_TESTS_FAULTS_PATTERN_H

#include <stdbool.h>
#include <stddef.h>

/* Zeroes, or NULL. */
void *pattern_map(size_t size);
void pattern_unmap(void *data, size_t size);

void pattern_write(void *data, size_t size);
bool pattern_matches(const void *data, size_t size);

#endif
