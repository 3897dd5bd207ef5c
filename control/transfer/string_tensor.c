/* The data of a DTF_STRING tensor: each element's length as a varint, and then all their bytes. */
#include "base/error.h"
#include "control/transfer/tensor.h"
#include "control/transfer/varint.h"

#include <inttypes.h>

static uint64_t element_count(const dtf_tensor *tensor)
{
    uint64_t count = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        count *= (uint64_t)tensor->shape[i];
    return count;
}

bool strings_are_whole(const dtf_tensor *tensor)
{
    struct reader reader = reader_of(tensor->data, tensor->size);
    uint64_t total = 0;
    for (uint64_t left = element_count(tensor); left > 0; left--) {
        total += varint_read32(&reader);
        if (reader.failed || total > reader.left)
            return false;
    }
    return total == reader.left;
}

size_t dtf_strings_size(const dtf_string *strings, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; strings && i < count; i++)
        size += varint_size(strings[i].size) + strings[i].size;
    return size;
}

dtf_code dtf_strings_pack(const dtf_string *strings, size_t count, void *data, size_t size, dtf_error *error)
{
    if (count > 0 && (!strings || !data))
        return error_set(error, DTF_INVALID_ARGUMENT, "pack strings: the strings or the data is NULL");
    for (size_t i = 0; i < count; i++)
        if (strings[i].size > UINT32_MAX || (strings[i].size > 0 && !strings[i].data))
            return error_set(error, DTF_INVALID_ARGUMENT,
                             "pack strings: string %zu is NULL, or has 4 GiB or more", i);
    size_t needed = dtf_strings_size(strings, count);
    if (size != needed)
        return error_set(error, DTF_INVALID_ARGUMENT, "pack strings: they take %zu bytes, not %zu", needed,
                         size);
    uint8_t *at = data;
    for (size_t i = 0; i < count; i++)
        at = varint_write(at, strings[i].size);
    for (size_t i = 0; i < count; at += strings[i++].size)
        if (strings[i].size > 0)
            memcpy(at, strings[i].data, strings[i].size);
    return DTF_OK;
}

dtf_code dtf_strings_unpack(const dtf_tensor *theirs, dtf_string *strings, size_t count, dtf_error *error)
{
    dtf_tensor tensor;
    dtf_error fault;
    if (tensor_check(theirs, true, &tensor, &fault) != DTF_OK)
        return error_set(error, fault.code, "read strings: %s", fault.message);
    if (tensor.dtype != DTF_STRING || tensor.dead)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "read strings: the tensor is dead, or of another dtype");
    if (count != element_count(&tensor) || (count > 0 && !strings))
        return error_set(error, DTF_INVALID_ARGUMENT, "read strings: give room for exactly %" PRIu64,
                         element_count(&tensor));
    struct reader reader = reader_of(tensor.data, tensor.size);
    for (size_t i = 0; i < count; i++)
        strings[i].size = varint_read32(&reader);
    for (size_t i = 0; i < count; i++)
        strings[i].data = read_span(&reader, strings[i].size);
    return DTF_OK;
}
