/* The error that a TensorFlow node sends in place of a tensor, with TENSOR_METADATA_STATUS. It is a list of
 * fields, each a varint size and that many bytes: the code, the message, and pairs of a type and a value. */
#include "base/macros.h"
#include "control/transfer/receive.h"
#include "control/transfer/varint.h"

#define DERIVED_STATUS_TYPE_URL "type.googleapis.com/tensorflow.DerivedStatus"

bool status_reply_announced(dtf_bytes metadata)
{
    struct tensor_metadata fields;
    int64_t dims[DTF_MAX_RANK];
    return metadata.size > 0 && tensor_metadata_decode(metadata, &fields, dims, NULL) == DTF_OK &&
           (fields.flags & TENSOR_METADATA_STATUS);
}

static dtf_bytes read_field(struct reader *reader)
{
    size_t size = varint_read32(reader);
    const void *data = read_span(reader, size);
    return data ? (dtf_bytes){data, size} : (dtf_bytes){"", 0};
}

void status_reply_decode(dtf_bytes payload, dtf_error *error)
{
    struct reader reader = reader_of(payload.data, payload.size);
    dtf_bytes code_field = read_field(&reader);
    dtf_bytes message = read_field(&reader);
    unsigned code = code_field.size == 1 ? *(const uint8_t *)code_field.data : DTF_OK;
    bool derived = false;
    while (reader.left > 0 && !reader.failed) {
        derived |= bytes_equal(read_field(&reader), bytes_of(DERIVED_STATUS_TYPE_URL));
        read_field(&reader);
    }
    if (reader.failed || code == DTF_OK || code > DTF_UNAUTHENTICATED)
        error_format(error, DTF_INTERNAL, "the reply is an error that does not parse");
    else
        error_format(error, (dtf_code)code, "%s%.*s", derived ? DERIVED_MARK " " : "",
                     (int)MIN(message.size, DTF_ERROR_MESSAGE_SIZE), (const char *)message.data);
}
