// Answers `dtf status`, which asks with a RecvTensor call whose key doesn't parse.
#ifndef DTF_ADAPTER_STATISTICS_H
#define DTF_ADAPTER_STATISTICS_H

#include "adapter/src/node.h"

#include "tensorflow/core/protobuf/worker.pb.h"

namespace dtf
{

bool asks_for_statistics(const tensorflow::RecvTensorRequest &request);

// `done` runs before this returns.
void serve_statistics(const Node &node, ::grpc::ByteBuffer *response, const tensorflow::StatusCallback &done);

} // namespace dtf

#endif
