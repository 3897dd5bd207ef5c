/* The ids of the latest requests, so that one that is sent again never takes a second tensor. Not
 * thread-safe. */
#ifndef DTF_CONTROL_TRANSFER_REQUEST_IDS_H
#define DTF_CONTROL_TRANSFER_REQUEST_IDS_H

#include <dtf/error.h>

#include <stdint.h>

#define REMEMBERED_REQUEST_IDS 100000

struct request_ids;

/* Notes an id, or refuses it with DTF_ABORTED, as TensorFlow does. `*ids` starts as NULL, and is freed with
 * free(). `seed` is always the same. */
dtf_code request_ids_note(struct request_ids **ids, uint64_t seed, int64_t id, dtf_error *error);

#endif
