/* The ids of the latest requests, so that one that is sent again never takes a second tensor. Not
 * thread-safe. */
#ifndef DTF_CONTROL_TRANSFER_REQUEST_IDS_H
#define DTF_CONTROL_TRANSFER_REQUEST_IDS_H

#include "base/table.h"

#define REMEMBERED_REQUEST_IDS 100000

/* All zeros is none. */
struct request_ids {
    struct table by_id;
    struct remembered_id *ring;
    size_t next; /* The slot that is used next, and so holds the oldest. */
};

/* Notes an id that isn't 0, or refuses it with DTF_ABORTED, as TensorFlow does. `seed` is always the same. */
dtf_code request_ids_note(struct request_ids *ids, uint64_t seed, int64_t id, dtf_error *error);
void request_ids_free(struct request_ids *ids);

#endif
