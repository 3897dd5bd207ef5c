/* The timed loop: fetches tensors of one size, a fixed number at a time. */
#ifndef DTF_PERF_RECEIVER_H
#define DTF_PERF_RECEIVER_H

#include "options.h"
#include "plan.h"

#include <dtf/node.h>

#include <stdint.h>

struct receiver;

dtf_code receiver_create(dtf_node *node, const struct options *options, const struct plan *plan,
                         struct receiver **receiver, dtf_error *error);

/* Fetches `count` steps from `first_step`, and gives the time from the first call to the last callback. Then
 * it checks the bytes of the last tensor of each slot. `fetch_ns`, unless NULL, gets each fetch's time. */
dtf_code receiver_run(struct receiver *receiver, uint64_t first_step, uint64_t count, uint64_t *fetch_ns,
                      uint64_t *elapsed_ns, dtf_error *error);

void receiver_destroy(struct receiver *receiver);

#endif
