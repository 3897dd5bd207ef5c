/* Reads part of a payload on a disk thread, so that a slow disk can't block the loop. */
#ifndef DTF_TRANSFER_DISK_READ_H
#define DTF_TRANSFER_DISK_READ_H

#include "plugin/transfer/engine.h"

/* It has memory of its own, so that a slow one holds no slice. */
struct disk_read {
    struct loop_job job; /* Its `done` is the owner's, and runs once. */
    void *owner;
    const dtf_buffer *source;
    uint64_t offset;
    size_t length;
    /* These two are the disk thread's until `done` runs. */
    dtf_error error;
    char data[];
};

/* On the loop's thread. `source` must last until `done` has run. Then the owner frees `*read` with free(). */
dtf_code disk_read_start(dtf_plugin *engine, const dtf_buffer *source, uint64_t offset, size_t length,
                         void (*done)(struct loop_job *job), void *owner, struct disk_read **read,
                         dtf_error *error);

#endif
