/* How much memory this process can have. */
#ifndef DTF_BASE_AVAILABLE_H
#define DTF_BASE_AVAILABLE_H

#include <stdint.h>

/* The least of what the machine has available and what is left under the limits of the process's control
 * group and those above it, in bytes; 0 if /proc doesn't say. Cached files count as available. `root` goes
 * before /proc and /sys, and is "" outside tests. */
uint64_t memory_available(const char *root);

#endif
