/* Reading a source that is a file, without letting its disk hold up the loop. On the loop's thread. */
#ifndef DTF_TRANSFER_FILE_READ_H
#define DTF_TRANSFER_FILE_READ_H

#include "base/job.h"
#include "plugin/transfer/engine.h"

/* A read on one of the disk threads. It has memory of its own, so that a slow one holds no slice. */
struct file_read {
    struct job job;
    struct loop_command done; /* The owner's. Runs once. */
    struct loop *loop;
    void *owner;
    int fd;
    uint64_t start; /* In the file. */
    size_t length;
    /* These two are the disk thread's until `done` runs. A file that has shrunk is DTF_DATA_LOSS. */
    dtf_error error;
    char data[];
};

/* True if the kernel had all of the bytes at hand. Some file systems never say so. */
bool file_read_cached(const dtf_buffer *source, uint64_t offset, void *to, size_t length);

/* The owner frees `*read` with free(), once `done` has run. */
dtf_code file_read_start(dtf_plugin *engine, const dtf_buffer *source, uint64_t offset, size_t length,
                         void (*done)(struct loop_command *command), void *owner, struct file_read **read,
                         dtf_error *error);

#endif
