/* What a node has moved, and which way. */
#ifndef DTF_STATS_H
#define DTF_STATS_H

#include <dtf/error.h>
#include <dtf/node.h>

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Gives a node's statistics as a JSON object, which the caller frees with free().
 *
 *   {"task": "ps:0", "grpc_calls": 1, "registrations": 5, "registered_bytes": 1048576, "doorbells": 9,
 *    "completions": 9,
 *    "peers": [{"task": "worker:0", "transport": "rdma", "path": "mlx5_0 port 1, ...", "bytes_sent": 4,
 *               "bytes_received": 0, "tensors_sent": 1, "tensors_received": 0, "grpc_payload_bytes": 0,
 *               "copied_bytes": 4, "round_trips": 0, "messages_sent": 3, "reconnects": 0}]}
 *
 * A peer whose payloads go over gRPC has "transport": "grpc", and "fallback_reason" if a plugin failed. With
 * `of` NULL they are this node's own. Otherwise the call blocks, for at most `timeout_ms`, while it asks the
 * task or "HOST:PORT" that `of` names. */
DTF_EXPORT dtf_code dtf_stats_json(dtf_node *node, const char *of, uint64_t timeout_ms, char **json,
                                   dtf_error *error);

#ifdef __cplusplus
}
#endif

#endif
