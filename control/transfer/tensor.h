/* Checking the tensors that callers and peers describe, and owning those that were received. */
#ifndef DTF_CONTROL_TRANSFER_TENSOR_H
#define DTF_CONTROL_TRANSFER_TENSOR_H

#include "control/node/node.h"
#include "host/tensor_wire.h"

/* Its shape is in its room, and its data is the arena's. */
struct received {
    struct pooled pooled;
    dtf_node *node;
    dtf_tensor tensor;
};

void tensors_init(dtf_node *node);

/* Errors here give the cause only. */
dtf_code name_check(const char *name, dtf_bytes *checked, dtf_error *error);

/* Copies a caller's tensor and checks it. A dead one gets the size 0. Strings need their data. */
dtf_code tensor_check(const dtf_tensor *theirs, bool needs_data, dtf_tensor *tensor, dtf_error *error);

/* Writes TENSOR_METADATA_SIZE(tensor->rank) bytes. */
dtf_bytes tensor_describe(const dtf_tensor *tensor, void *metadata);

/* Gives `received` the dtype and shape of a reply with `size` bytes. `range` is the length that was asked
 * for, or 0 for the whole tensor. */
dtf_code received_describe(struct received *received, dtf_bytes metadata, uint64_t size, uint64_t range,
                           dtf_error *error);

#endif
