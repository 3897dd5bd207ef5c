/* The error that a TensorFlow node sends in place of a tensor, with TENSOR_METADATA_STATUS. It is a list of
 * fields, each a varint size and that many bytes: the code, the message, and pairs of a type and a value. */
#ifndef DTF_CONTROL_TRANSFER_STATUS_REPLY_H
#define DTF_CONTROL_TRANSFER_STATUS_REPLY_H

#include <dtf/plugin.h>

#include <stdbool.h>

#define MAX_STATUS_REPLY ((uint64_t)16 << 20)

bool status_reply_announced(dtf_bytes metadata);

/* Always gives an error: DTF_INTERNAL if the bytes don't parse. */
void status_reply_decode(dtf_bytes payload, dtf_error *error);

#endif
