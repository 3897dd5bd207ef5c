#include "adapter/src/receive.h"

#include "adapter/src/names.h"

#include "tensorflow/core/distributed_runtime/tensor_coding.h"
#include "tensorflow/core/framework/rendezvous.h"
#include "tensorflow/core/platform/env_time.h"
#include "tensorflow/core/protobuf/worker.pb.h"

#include <type_traits>

namespace dtf
{
namespace
{

// InitPartial returns nothing in TensorFlow 2.19, and a status later.
template <typename Response>
absl::Status allocate_tensor(Response *response, const tensorflow::RecvTensorResponse &description)
{
    tensorflow::AllocationAttributes attributes;
    attributes.retry_on_failure = false; // It would wait for seconds, perhaps on the plugin's thread.
    if constexpr (std::is_void_v<decltype(response->InitPartial(description, attributes))>) {
        response->InitPartial(description, attributes);
        return absl::OkStatus();
    } else {
        return response->InitPartial(description, attributes);
    }
}

tensorflow::RecvTensorResponse describe(const Layout &layout)
{
    tensorflow::RecvTensorResponse description;
    description.mutable_tensor()->set_dtype(layout.dtype);
    layout.shape.AsProto(description.mutable_tensor()->mutable_tensor_shape());
    return description;
}

class TensorFetch final : public Fetch
{
  public:
    TensorFetch(const Source &source, tensorflow::WorkerCacheLogger &timeline,
                tensorflow::CallOptions *options, const tensorflow::RecvTensorRequest *request,
                tensorflow::TensorResponse *response, tensorflow::StatusCallback on_done)
        : Fetch(source, "RecvTensor", options, std::move(on_done)), timeline_(timeline), request_(request),
          response_(response), edge_(Expectations::edge_of(request->rendezvous_key()))
    {
    }

    ~TensorFetch() override
    {
        source_.node.expectations().release(reserved_);
    }

  private:
    void prepare() override
    {
        if (timeline_.LoggingActive())
            traced_since_us_ = static_cast<int64_t>(tensorflow::EnvTime::NowMicros());
        std::optional<Layout> layout = source_.node.expectations().reserve(edge_);
        if (!layout)
            return;
        reserved_ = plain_size(*layout);
        if (void *data; make_tensor(*layout, &data).ok())
            expect(*layout, data);
    }

    absl::Status place(const Layout &layout, void **data) override
    {
        source_.node.expectations().remember(edge_, layout);
        response_->ClearTensor();
        return make_tensor(layout, data);
    }

    absl::Status make_tensor(const Layout &layout, void **data)
    {
        if (absl::Status allocated = allocate_tensor(response_, describe(layout)); !allocated.ok())
            return allocated;
        if (!response_->tensor().IsInitialized())
            return absl::ResourceExhaustedError(absl::StrCat("OOM when allocating tensor with shape",
                                                             layout.shape.DebugString(), " and type ",
                                                             tensorflow::DataTypeString(layout.dtype)));
        *data = response_->tensor().data();
        return absl::OkStatus();
    }

    absl::Status unpack(const Layout &layout, std::string_view payload) override
    {
        bool dead = layout.flags == TENSOR_METADATA_DEAD;
        tensorflow::RecvTensorResponse message =
            describe(dead ? Layout{0, tensorflow::DT_FLOAT, tensorflow::TensorShape({0})} : layout);
        message.set_is_dead(dead);
        message.mutable_tensor()->mutable_tensor_content()->assign(payload);
        response_->ClearTensor();
        return response_->InitFrom(&message);
    }

    void call_grpc(tensorflow::CallOptions *options, tensorflow::StatusCallback on_done) override
    {
        response_->ClearTensor();
        source_.grpc.RecvTensorAsync(options, request_, response_, std::move(on_done));
    }

    void fetched() override
    {
        tensorflow::Rendezvous::ParsedKey key;
        if (!traced_since_us_ || !tensorflow::Rendezvous::ParseKey(request_->rendezvous_key(), &key).ok())
            return;
        timeline_.RecordRecvTensor(request_->step_id(), traced_since_us_,
                                   static_cast<int64_t>(tensorflow::EnvTime::NowMicros()),
                                   std::string(key.edge_name), std::string(key.src_device),
                                   std::string(key.dst_device), static_cast<int64_t>(received_size()));
    }

    uint64_t received_size() const override
    {
        return response_->tensor().TotalBytes();
    }

    tensorflow::WorkerCacheLogger &timeline_;
    const tensorflow::RecvTensorRequest *const request_;
    tensorflow::TensorResponse *const response_;
    const Expectations::Edge edge_;
    uint64_t reserved_ = 0;
    int64_t traced_since_us_ = 0;
};

// A response without transport_options tells TensorFlow that the bytes are at buf_ptr already.
class BufferFetch final : public Fetch
{
  public:
    BufferFetch(const Source &source, tensorflow::CallOptions *options,
                const tensorflow::RecvBufRequest *request, tensorflow::RecvBufResponse *response,
                tensorflow::StatusCallback on_done)
        : Fetch(source, "RecvBuf", options, std::move(on_done)), request_(request), response_(response)
    {
    }

  private:
    void *destination() const
    {
        return reinterpret_cast<void *>(static_cast<uintptr_t>(request_->buf_ptr()));
    }

    void prepare() override
    {
        if (received_size() > 0)
            expect(layout_of_bytes(received_size()), destination());
    }

    absl::Status place(const Layout &layout, void **data) override
    {
        if (plain_size(layout) != received_size())
            return absl::InternalError(absl::StrCat("Tensor Size Mismatch: the peer has ", plain_size(layout),
                                                    " bytes for RecvBuf, expected: ", received_size()));
        *data = destination();
        return absl::OkStatus();
    }

    absl::Status unpack(const Layout &, std::string_view) override
    {
        return absl::InternalError("the peer answered RecvBuf with a dead or serialised tensor");
    }

    void call_grpc(tensorflow::CallOptions *options, tensorflow::StatusCallback on_done) override
    {
        source_.grpc.RecvBufAsync(options, request_, response_, std::move(on_done));
    }

    uint64_t received_size() const override
    {
        return static_cast<uint64_t>(request_->num_bytes());
    }

    const tensorflow::RecvBufRequest *const request_;
    tensorflow::RecvBufResponse *const response_;
};

// Without the request's id: that guards against gRPC's retries, and a plugin asks only once.
tensor_key key_of(tensor_key_kind kind, int64_t step, const std::string &name)
{
    tensor_key key{};
    key.kind = kind;
    key.flags = TENSOR_KEY_FULL_NAME;
    key.step = step;
    key.name = bytes_of(name);
    return key;
}

} // namespace

void receive_tensor(const Source &source, tensorflow::WorkerCacheLogger &timeline,
                    tensorflow::CallOptions *options, const tensorflow::RecvTensorRequest *request,
                    tensorflow::TensorResponse *response, tensorflow::StatusCallback done)
{
    tensorflow::Rendezvous::ParsedKey parsed;
    if (!tensorflow::Rendezvous::ParseKey(request->rendezvous_key(), &parsed).ok())
        return source.grpc.RecvTensorAsync(options, request, response, std::move(done));
    auto *fetch = new TensorFetch(source, timeline, options, request, response, std::move(done));
    fetch->start(key_of(TENSOR_KEY_RECV_TENSOR, request->step_id(), request->rendezvous_key()),
                 !between_cpus(parsed.src, parsed.dst));
}

void receive_buffer(const Source &source, tensorflow::CallOptions *options,
                    const tensorflow::RecvBufRequest *request, tensorflow::RecvBufResponse *response,
                    tensorflow::StatusCallback done)
{
    tensor_key key = key_of(TENSOR_KEY_RECV_BUF, request->step_id(), request->buf_rendezvous_key());
    key.device = bytes_of(request->src_device());
    key.incarnation = request->src_incarnation();
    auto *fetch = new BufferFetch(source, options, request, response, std::move(done));
    fetch->start(key,
                 !between_cpus(parse_device(request->src_device()), parse_device(request->dst_device())));
}

} // namespace dtf
