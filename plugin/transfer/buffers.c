#include "plugin/transfer/buffers.h"

#include "base/error.h"
#include "base/read_at.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

dtf_code buffer_check(const dtf_buffer *buffer, dtf_access access, dtf_error *error)
{
    if (buffer->kind != DTF_MEMORY_HOST && buffer->kind != DTF_MEMORY_FILE)
        return error_set(error, DTF_UNIMPLEMENTED, "memory of kind %u is not supported", buffer->kind);
    if (buffer->kind == DTF_MEMORY_FILE && (access & DTF_ACCESS_RECEIVE))
        return error_set(error, DTF_INVALID_ARGUMENT, "a file can't receive a payload");
    if (buffer->size == 0)
        return DTF_OK;
    if (buffer->kind == DTF_MEMORY_HOST && !buffer->data)
        return error_set(error, DTF_INVALID_ARGUMENT, "a buffer of %" PRIu64 " bytes has no address",
                         buffer->size);
    if ((buffer->access & access) != access)
        return error_set(error, DTF_INVALID_ARGUMENT, "the buffer's access rights don't allow %s",
                         access == DTF_ACCESS_SEND ? "sending" : "receiving");
    return DTF_OK;
}

dtf_code buffer_read(const dtf_buffer *source, uint64_t offset, void *to, size_t length, dtf_error *error)
{
    if (source->kind == DTF_MEMORY_HOST) {
        memcpy(to, (const char *)source->data + offset, length);
        return DTF_OK;
    }
    uint64_t start = source->offset + offset;
    size_t count = read_at(source->fd, start, to, length);
    if (count == length)
        return DTF_OK;
    return error_set(error, DTF_DATA_LOSS, "read the published file at byte %" PRIu64 ": %s", start + count,
                     errno == 0 ? "it has been truncated" : strerror(errno));
}
