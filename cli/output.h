/* Where a pull's files go. They have no name until output_commit, so that whatever ends the process earlier
 * leaves the destination as it was. */
#ifndef DTF_CLI_OUTPUT_H
#define DTF_CLI_OUTPUT_H

#include "checkpoint.h"

struct output;

/* Checks what can be checked before the checkpoint is known. `path` must outlive the output. */
dtf_code output_open(const char *path, struct output **output, dtf_error *error);

/* Creates the files and reserves their space. The checkpoint must outlive the output. */
dtf_code output_prepare(struct output *output, const struct checkpoint *checkpoint, dtf_error *error);

dtf_code output_write(struct output *output, size_t file, uint64_t offset, const void *data, size_t size,
                      dtf_error *error);

/* Blocks until the files are on the disk. */
dtf_code output_sync(struct output *output, dtf_error *error);

/* Puts every file in its place, or on failure none. Other files in an existing folder stay. */
dtf_code output_commit(struct output *output, dtf_error *error);

/* Discards what was not committed. NULL is harmless. */
void output_close(struct output *output);

#endif
