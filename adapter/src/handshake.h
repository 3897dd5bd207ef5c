// Carries the router's handshakes in TensorFlow's own RecvTensor call, as tensor_wire.h defines.
#ifndef DTF_ADAPTER_HANDSHAKE_H
#define DTF_ADAPTER_HANDSHAKE_H

#include "adapter/src/peers.h"

#include <set>

namespace grpc
{
class ByteBuffer;
}

namespace dtf
{

// The handshake calls that a server is making. The router has at most one for each session,
// and one lifeline.
class Handshakes
{
  public:
    explicit Handshakes(Peers &peers) : peers_(peers)
    {
    }

    // As router_host's `exchange`, with HANDSHAKE_KEY, or its `open_lifeline`, with LIFELINE_KEY.
    void start(const char *key, const char *route_name, dtf_bytes bytes, router_exchange *exchange);

    // Cancels those that are under way, and all later ones.
    void cancel();

  private:
    struct Call;
    void issue(Call *call);
    void finish(Call *call, const absl::Status &status);

    Peers &peers_;
    std::mutex lock_;
    std::set<Call *> calls_;
    bool cancelled_ = false;
};

bool is_handshake(const tensorflow::RecvTensorRequest &request);
bool is_lifeline(const tensorflow::RecvTensorRequest &request);

// Serves either.
void serve_handshake(router *router, tensorflow::CallOptions *options,
                     const tensorflow::RecvTensorRequest &request, ::grpc::ByteBuffer *response,
                     tensorflow::StatusCallback done);

} // namespace dtf

#endif
