// WorkerInterface's two calls that move payloads, with their meaning there.
#ifndef DTF_ADAPTER_RECEIVE_H
#define DTF_ADAPTER_RECEIVE_H

#include "adapter/src/fetch.h"

#include "tensorflow/core/distributed_runtime/worker_cache_logger.h"

namespace dtf
{

// `timeline` gets the transfers of a traced step that TensorFlow's own worker doesn't see.
void receive_tensor(const Source &source, tensorflow::WorkerCacheLogger &timeline,
                    tensorflow::CallOptions *options, const tensorflow::RecvTensorRequest *request,
                    tensorflow::TensorResponse *response, tensorflow::StatusCallback done);

void receive_buffer(const Source &source, tensorflow::CallOptions *options,
                    const tensorflow::RecvBufRequest *request, tensorflow::RecvBufResponse *response,
                    tensorflow::StatusCallback done);

} // namespace dtf

#endif
