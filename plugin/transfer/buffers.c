#include "plugin/transfer/buffers.h"

#include "base/error.h"

#include <inttypes.h>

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
