#include "plugin/transfer/file_read.h"

#include "base/disk_threads.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/read_at.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

bool file_read_cached(const dtf_buffer *source, uint64_t offset, void *to, size_t length)
{
    struct iovec room = {to, length};
    /* Only a file in memory has seals. It has no disk to wait for, and refuses the flag. */
    int flags = fcntl(source->fd, F_GET_SEALS) >= 0 ? 0 : RWF_NOWAIT;
    return preadv2(source->fd, &room, 1, (off_t)(source->offset + offset), flags) == (ssize_t)length;
}

static void run(struct job *job)
{
    struct file_read *read = CONTAINER_OF(job, struct file_read, job);
    size_t count = read_at(read->fd, read->start, read->data, read->length);
    if (count < read->length)
        error_format(&read->error, DTF_DATA_LOSS, "read the published file at byte %" PRIu64 ": %s",
                     read->start + count, errno == 0 ? "it has been truncated" : strerror(errno));
    loop_submit(read->loop, &read->done);
}

dtf_code file_read_start(dtf_plugin *engine, const dtf_buffer *source, uint64_t offset, size_t length,
                         void (*done)(struct loop_command *command), void *owner, struct file_read **started,
                         dtf_error *error)
{
    dtf_code code = disk_threads_prepare(engine->disk_threads, error);
    if (code != DTF_OK)
        return code;
    struct file_read *read = malloc(sizeof *read + length);
    if (!read)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the sender is out of memory");
    *read = (struct file_read){.done.run = done,
                               .loop = engine->loop,
                               .owner = owner,
                               .fd = source->fd,
                               .start = source->offset + offset,
                               .length = length};
    *started = read;
    disk_threads_post(engine->disk_threads, &read->job, run);
    return DTF_OK;
}
