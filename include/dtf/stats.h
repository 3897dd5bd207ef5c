/* What a node has moved, and which way. */
#ifndef DTF_STATS_H
#define DTF_STATS_H

#include <dtf/error.h>
#include <dtf/node.h>

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Gives a node's statistics as a JSON object, which the caller frees with free(). docs/watching.md lists its
 * members.
 *
 * With `of` NULL they are this node's own. Otherwise the call blocks, for at most `timeout_ms`, while it asks
 * the task or "HOST:PORT" that `of` names: a C node, or a TensorFlow server that runs the adapter. */
DTF_EXPORT dtf_code dtf_stats_json(dtf_node *node, const char *of, uint64_t timeout_ms, char **json,
                                   dtf_error *error);

#ifdef __cplusplus
}
#endif

#endif
