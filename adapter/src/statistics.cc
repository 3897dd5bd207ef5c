#include "adapter/src/statistics.h"

#include "tensorflow/core/distributed_runtime/rpc/grpc_tensor_coding.h"

namespace dtf
{

bool asks_for_statistics(const tensorflow::RecvTensorRequest &request)
{
    return request.rendezvous_key() == STATS_KEY;
}

void serve_statistics(const Node &node, ::grpc::ByteBuffer *response, const tensorflow::StatusCallback &done)
{
    std::string json = node.statistics();
    if (json.empty())
        return done(absl::ResourceExhaustedError("no memory for the statistics"));
    tensorflow::RecvTensorResponse message;
    message.mutable_transport_options()->set_type_url(STATS_TYPE_URL);
    message.mutable_transport_options()->set_value(std::move(json));
    tensorflow::grpc::EncodeRecvTensorResponseToByteBuffer(message, response);
    done(absl::OkStatus());
}

} // namespace dtf
