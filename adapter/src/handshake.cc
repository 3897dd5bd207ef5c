#include "adapter/src/handshake.h"

#include "adapter/src/callbacks.h"

#include "tensorflow/core/distributed_runtime/call_options.h"
#include "tensorflow/core/distributed_runtime/rpc/grpc_tensor_coding.h"
#include "tensorflow/core/distributed_runtime/tensor_coding.h"
#include "tensorflow/core/framework/device_attributes.pb.h"
#include "tensorflow/core/framework/device_base.h"
#include "tensorflow/core/platform/env.h"
#include "tensorflow/core/protobuf/worker.pb.h"

namespace dtf
{
namespace
{

void wrap_handshake(dtf_bytes bytes, google::protobuf::Any *any)
{
    any->set_type_url(HANDSHAKE_TYPE_URL);
    any->set_value(std::string(text_of(bytes)));
}

bool holds_handshake(const google::protobuf::Any &any)
{
    return any.type_url() == HANDSHAKE_TYPE_URL && any.value().size() <= ROUTER_MAX_HANDSHAKE;
}

dtf_error handshake_failure(const absl::Status &status)
{
    // The lines after the first describe the call, which each fetch that fails does for itself.
    std::string_view message = status.message();
    return error_of(status.code(), message.substr(0, message.find('\n')));
}

struct Answer {
    tensorflow::CallOptions *options;
    ::grpc::ByteBuffer *response;
    tensorflow::StatusCallback done;
    tensorflow::RecvTensorResponse message;
};

void on_answered(void *context, dtf_bytes bytes)
{
    auto *answer = static_cast<Answer *>(context);
    wrap_handshake(bytes, answer->message.mutable_transport_options());
    run_soon([answer] {
        answer->options->ClearCancelCallback();
        tensorflow::grpc::EncodeRecvTensorResponseToByteBuffer(answer->message, answer->response);
        answer->done(absl::OkStatus());
        delete answer;
    });
}

} // namespace

// A TensorResponse can't parse without a device, and a server may outlive its own.
class ResponseDevice : public tensorflow::DeviceBase
{
  public:
    ResponseDevice() : DeviceBase(tensorflow::Env::Default())
    {
        attributes_.set_device_type("CPU");
    }

    const tensorflow::DeviceAttributes &attributes() const override
    {
        return attributes_;
    }

    tensorflow::Allocator *GetAllocator(tensorflow::AllocatorAttributes) override
    {
        return tensorflow::cpu_allocator();
    }

  private:
    tensorflow::DeviceAttributes attributes_;
};

struct Handshakes::Call {
    router_exchange *exchange = nullptr;
    std::string route_name;
    Channel channel;
    tensorflow::WorkerInterface *worker = nullptr;
    tensorflow::CallOptions options;
    tensorflow::RecvTensorRequest request;
    ResponseDevice device;
    tensorflow::TensorResponse response;
};

void Handshakes::start(const char *key, const char *route_name, dtf_bytes bytes, router_exchange *exchange)
{
    auto *call = new Call;
    call->exchange = exchange;
    call->route_name = route_name;
    call->request.set_rendezvous_key(key);
    wrap_handshake(bytes, call->request.mutable_transport_options());
    run_soon([this, call] { issue(call); });
}

void Handshakes::issue(Call *call)
{
    auto done = [this, call](const absl::Status &status) {
        run_soon([this, call, status] { finish(call, status); });
    };
    call->channel = peers_.channel_to(call->route_name);
    if (call->channel.cache)
        call->worker = call->channel.cache->GetOrCreateWorker(call->channel.target);
    if (!call->worker)
        return done(absl::UnavailableError("it is no longer in the cluster"));
    call->options.SetTimeout(is_lifeline(call->request) ? 0 : ROUTER_HANDSHAKE_MS);
    call->response.InitAlloc(&call->device, {});

    // Under the lock, since a call can be cancelled only once it is made.
    std::lock_guard guard(lock_);
    if (cancelled_)
        return done(absl::CancelledError("this server is stopping"));
    calls_.insert(call);
    call->worker->RecvTensorAsync(&call->options, &call->request, &call->response, done);
}

void Handshakes::finish(Call *ended, const absl::Status &status)
{
    std::unique_ptr<Call> call(ended);
    {
        std::lock_guard guard(lock_);
        calls_.erase(ended);
    }
    if (call->worker)
        call->channel.cache->ReleaseWorker(call->channel.target, call->worker);
    call->channel = {};

    const google::protobuf::Any &answer = call->response.metadata().transport_options();
    if (status.ok() && holds_handshake(answer))
        return router_exchanged(call->exchange, nullptr, bytes_of(answer.value()));
    dtf_error error = status.ok() ? dtf_error{DTF_UNIMPLEMENTED, "its reply holds no handshake"}
                                  : handshake_failure(status);
    router_exchanged(call->exchange, &error, {});
}

void Handshakes::cancel()
{
    std::lock_guard guard(lock_);
    cancelled_ = true;
    for (Call *call : calls_)
        call->options.StartCancel();
}

bool is_handshake(const tensorflow::RecvTensorRequest &request)
{
    return request.rendezvous_key() == HANDSHAKE_KEY;
}

bool is_lifeline(const tensorflow::RecvTensorRequest &request)
{
    return request.rendezvous_key() == LIFELINE_KEY;
}

void serve_handshake(router *router, tensorflow::CallOptions *options,
                     const tensorflow::RecvTensorRequest &request, ::grpc::ByteBuffer *response,
                     tensorflow::StatusCallback done)
{
    if (!holds_handshake(request.transport_options()))
        return done(absl::InvalidArgumentError("transport_options holds no handshake"));
    dtf_bytes bytes = bytes_of(request.transport_options().value());
    auto *answer = new Answer{options, response, std::move(done), {}};
    // Each of a server's clusters may mean another process by the caller's name, so it is never fetched from.
    if (!is_lifeline(request))
        return router_accept(router, bytes, router_caller{}, on_answered, answer);
    options->SetCancelCallback([router, answer] { router_lifeline_broke(router, answer); });
    router_accept_lifeline(router, bytes, on_answered, answer);
}

} // namespace dtf
