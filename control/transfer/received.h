/* The tensors that dtf_recv_tensor gives, until dtf_tensor_free. */
#ifndef DTF_CONTROL_TRANSFER_RECEIVED_H
#define DTF_CONTROL_TRANSFER_RECEIVED_H

#include "control/transfer/state.h"

/* The shape is in `pooled.room`, and the data is the arena's. */
struct received {
    struct pooled pooled;
    struct transfer *transfer;
    dtf_tensor tensor;
};

/* Gives `received` the dtype and shape of a reply with `size` bytes. `range` is the length that was asked
 * for, or 0 for the whole tensor. */
dtf_code received_describe(struct received *received, dtf_bytes metadata, uint64_t size, uint64_t range,
                           dtf_error *error);

#endif
