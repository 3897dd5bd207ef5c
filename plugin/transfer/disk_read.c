#include "plugin/transfer/disk_read.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/macros.h"

#include <stdlib.h>

static void run(struct loop_job *job)
{
    struct disk_read *read = CONTAINER_OF(job, struct disk_read, job);
    buffer_read(read->source, read->offset, read->data, read->length, &read->error);
}

dtf_code disk_read_start(dtf_plugin *engine, const dtf_buffer *source, uint64_t offset, size_t length,
                         void (*done)(struct loop_job *job), void *owner, struct disk_read **started,
                         dtf_error *error)
{
    struct disk_read *read = malloc(sizeof *read + length);
    if (!read)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the sender is out of memory");
    *read = (struct disk_read){.job = {.run = run, .done = done},
                               .owner = owner,
                               .source = source,
                               .offset = offset,
                               .length = length};
    *started = read;
    loop_offload(engine->loop, LOOP_DISK, &read->job);
    return DTF_OK;
}
