/* A checkpoint on this machine's disk: opening it, checking it and publishing it. */
#ifndef DTF_CLI_SOURCE_H
#define DTF_CLI_SOURCE_H

#include "checkpoint.h"

#include <dtf/node.h>

struct source;

/* `path` is a safetensors file or a folder, and must outlive the source. Reads and checks every header. */
dtf_code source_open(const char *path, struct source **source, dtf_error *error);

/* Publishes the tensors, the files' heads and the manifest. The source must outlive the node. */
dtf_code source_publish(struct source *source, dtf_node *node, dtf_error *error);

const struct checkpoint *source_checkpoint(const struct source *source);

/* NULL is harmless. */
void source_close(struct source *source);

#endif
