#include "plugin/transfer/disk_read.h"

#include "base/buffer.h"
#include "base/disk_threads.h"
#include "base/error.h"
#include "base/macros.h"

#include <stdlib.h>

static void run(struct job *job)
{
    struct disk_read *read = CONTAINER_OF(job, struct disk_read, job);
    buffer_read(read->source, read->offset, read->data, read->length, &read->error);
    loop_submit(read->loop, &read->done);
}

dtf_code disk_read_start(dtf_plugin *engine, const dtf_buffer *source, uint64_t offset, size_t length,
                         void (*done)(struct loop_command *command), void *owner, struct disk_read **started,
                         dtf_error *error)
{
    dtf_code code = disk_threads_prepare(engine->disk_threads, error);
    if (code != DTF_OK)
        return code;
    struct disk_read *read = malloc(sizeof *read + length);
    if (!read)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the sender is out of memory");
    *read = (struct disk_read){.done.run = done,
                               .loop = engine->loop,
                               .owner = owner,
                               .source = source,
                               .offset = offset,
                               .length = length};
    *started = read;
    disk_threads_post(engine->disk_threads, &read->job, run);
    return DTF_OK;
}
