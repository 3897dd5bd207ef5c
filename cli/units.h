/* Sizes and times: measuring them, and showing them to people. */
#ifndef DTF_CLI_UNITS_H
#define DTF_CLI_UNITS_H

#include <stdint.h>

#define MEBIBYTE (UINT64_C(1) << 20)

struct size_text {
    char text[24];
};

/* Such as "97.8 MiB". */
struct size_text units_size(uint64_t bytes);

/* Seconds on the monotonic clock. */
double units_now(void);

#endif
