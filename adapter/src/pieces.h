// Serves published tensors to a C node over gRPC, as unary_wire.h defines.
#ifndef DTF_ADAPTER_PIECES_H
#define DTF_ADAPTER_PIECES_H

#include "adapter/src/node.h"

namespace dtf
{

bool asks_for_piece(const tensorflow::RecvTensorRequest &request);

void serve_piece(Node &node, const Worker &worker, tensorflow::CallOptions *options,
                 const tensorflow::RecvTensorRequest &request, ::grpc::ByteBuffer *response,
                 tensorflow::StatusCallback done);

} // namespace dtf

#endif
