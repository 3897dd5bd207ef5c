/* A sharded checkpoint's index, such as model.safetensors.index.json, which says where each tensor is. */
#ifndef DTF_CLI_SHARD_INDEX_H
#define DTF_CLI_SHARD_INDEX_H

#include "checkpoint.h"

/* Checks that the checkpoint has every tensor that the index promises, in the shard that it names. `path` is
 * the index's within the folder. Call it before checkpoint_resolve_names. */
dtf_code shard_index_check(const char *text, size_t size, const char *path,
                           const struct checkpoint *checkpoint, dtf_error *error);

#endif
