/* The list of a checkpoint's files, which serve publishes as a tensor of bytes and pull receives first.
 *
 *   {"version": 1, "instance": "9f3c0a17b2e4d658", "folder": true, "resumable": true,
 *    "files": [{"path": "config.json", "size": 762, "header_size": 0},
 *              {"path": "model.safetensors", "size": 352824413, "header_size": 8285}]}
 */
#ifndef DTF_CLI_MANIFEST_H
#define DTF_CLI_MANIFEST_H

#include "checkpoint.h"

#define MANIFEST_NAME CHECKPOINT_RESERVED_PREFIX "manifest"
#define MANIFEST_MAX_SIZE (32 * MEBIBYTE)

/* The caller frees `text`. */
dtf_code manifest_encode(const struct checkpoint *checkpoint, char **text, dtf_error *error);

/* Trusts nothing. Fills a zeroed checkpoint, all but its tensors; the caller frees it even on failure. */
dtf_code manifest_decode(const char *text, size_t size, struct checkpoint *checkpoint, dtf_error *error);

#endif
