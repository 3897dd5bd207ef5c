/* A sharded checkpoint's index, such as model.safetensors.index.json, which says where each tensor is. */
#ifndef DTF_CONTROL_CHECKPOINT_SHARD_INDEX_H
#define DTF_CONTROL_CHECKPOINT_SHARD_INDEX_H

#include "control/checkpoint/safetensors.h"
#include "control/checkpoint/tree.h"

/* Variants such as model.safetensors.index.fp16.json count too. */
bool shard_index_is_named(const char *path);

/* Checks that the folder has every tensor that the index at `path` promises, in the shard that it names.
 * `tensors` has those of each entry. A shard that is left out is not missed. */
dtf_code shard_index_check(const char *text, size_t size, const char *path, const struct tree *tree,
                           const struct safetensors *tensors, dtf_error *error);

#endif
