/* A progress bar on standard error, if that is a terminal. */
#ifndef DTF_CLI_PROGRESS_H
#define DTF_CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    bool visible;
    uint64_t total;
    uint64_t done;
    double started;
    double drawn;
};

void progress_start(struct progress *progress, uint64_t total);
void progress_reach(struct progress *progress, uint64_t done);

/* Erases the bar. Harmless on one that is zeroed or already erased. */
void progress_end(struct progress *progress);

#endif
