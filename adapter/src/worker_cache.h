// Wraps a worker cache of TensorFlow's, so that its workers receive through the plugin.
#ifndef DTF_ADAPTER_WORKER_CACHE_H
#define DTF_ADAPTER_WORKER_CACHE_H

#include "tensorflow/core/distributed_runtime/worker_cache.h"
#include "tensorflow/core/protobuf/cluster.pb.h"

#include <memory>

namespace dtf
{

class Node;

// `cluster` is the one that `stock` was made for. The caller owns the result.
tensorflow::WorkerCacheInterface *wrap_worker_cache(Node &node, const tensorflow::ClusterDef &cluster,
                                                    std::unique_ptr<tensorflow::WorkerCacheInterface> stock);

} // namespace dtf

#endif
