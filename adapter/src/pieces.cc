#include "adapter/src/pieces.h"

#include "adapter/src/callbacks.h"
#include "adapter/src/publications.h"
#include "adapter/src/worker.h"
#include "host/unary_wire.h"

#include "absl/strings/str_cat.h"
#include "tensorflow/core/distributed_runtime/call_options.h"
#include "tensorflow/core/distributed_runtime/rpc/grpc_tensor_coding.h"
#include "tensorflow/core/protobuf/worker.pb.h"

namespace dtf
{
namespace
{

struct PieceCall {
    Node &node;
    tensorflow::CallOptions *options;
    ::grpc::ByteBuffer *response;
    tensorflow::StatusCallback done;
    std::string caller;
    tensor_key_kind kind;
    uint64_t lease, position;
    std::mutex starting; // Keeps the call from ending before its cancel callback is set.
};

absl::Status write_piece(const PieceCall &call, const Published &part)
{
    if (call.position > part.bytes.size())
        return absl::OutOfRangeError("the piece lies outside the tensor");
    std::string_view piece = part.bytes.substr(call.position, UNARY_MAX_PIECE);
    bool last = call.position + piece.size() == part.bytes.size();
    std::string metadata = published_metadata(call.kind, part);
    unary_reply reply = {call.lease, part.bytes.size(), bytes_of(metadata)};
    if (last)
        publications().end_lease(call.lease);
    else if (call.lease == 0)
        reply.lease = publications().lend(part);
    if (!last && reply.lease == 0)
        return absl::ResourceExhaustedError(
            absl::StrCat(kMaxHolds, " tensors are on their way over gRPC, which is the limit"));

    std::string header(UNARY_REPLY_OVERHEAD + metadata.size(), '\0');
    struct writer out = writer_of(header.data(), header.size());
    unary_reply_write(&out, &reply);
    tensorflow::RecvTensorResponse message;
    message.mutable_transport_options()->set_type_url(UNARY_TYPE_URL);
    message.mutable_transport_options()->set_value(header);
    message.mutable_tensor()->mutable_tensor_content()->assign(piece);
    tensorflow::grpc::EncodeRecvTensorResponseToByteBuffer(message, call.response);
    router_count_grpc(call.node.router(), call.caller.c_str(), true, piece.size(), last ? 1 : 0);
    return absl::OkStatus();
}

// Not on this thread, which may be the publisher's, or be inside the cancel callback.
void end_piece_call(const std::shared_ptr<PieceCall> &call, const absl::Status &status, Published part)
{
    run_soon([call, status, part = std::move(part)] {
        std::lock_guard guard(call->starting);
        call->options->ClearCancelCallback();
        call->done(status.ok() ? write_piece(*call, part) : status);
    });
}

absl::Status read_piece_request(const google::protobuf::Any &any, unary_request *wanted, tensor_key *key)
{
    if (any.type_url() != UNARY_TYPE_URL || !unary_request_read(bytes_of(any.value()), wanted) ||
        wanted->task.size == 0 || wanted->task.size > ROUTER_MAX_TASK ||
        (wanted->lease == 0 && wanted->position > 0))
        return absl::InvalidArgumentError("transport_options holds no request for a piece of a tensor");
    dtf_error error;
    if (tensor_key_decode(wanted->key, key, &error) != DTF_OK)
        return status_of(error);
    if (key->flags & TENSOR_KEY_FULL_NAME)
        return absl::InvalidArgumentError("only published tensors can be fetched in pieces");
    return absl::OkStatus();
}

} // namespace

bool asks_for_piece(const tensorflow::RecvTensorRequest &request)
{
    return request.rendezvous_key() == UNARY_KEY;
}

void serve_piece(Node &node, const Worker &worker, tensorflow::CallOptions *options,
                 const tensorflow::RecvTensorRequest &request, ::grpc::ByteBuffer *response,
                 tensorflow::StatusCallback done)
{
    unary_request wanted{};
    tensor_key key{};
    absl::Status status = read_piece_request(request.transport_options(), &wanted, &key);
    std::string caller(status.ok() ? text_of(wanted.task) : "");
    if (status.ok())
        status = node.admit_grpc_caller(caller);
    if (status.ok())
        status = worker.check_incarnation(key.incarnation);
    if (!status.ok())
        return done(status);

    std::shared_ptr<PieceCall> call(new PieceCall{
        node, options, response, std::move(done), caller, key.kind, wanted.lease, wanted.position, {}});
    if (wanted.lease != 0) {
        Published part;
        if (!publications().find_lent(wanted.lease, &part))
            status =
                absl::AbortedError(absl::StrCat("the rest of the tensor is gone: the task has restarted, or "
                                                "the receive stalled for over ",
                                                kMaxHoldIdleSeconds, " s; receive it again"));
        return end_piece_call(call, status, std::move(part));
    }
    std::lock_guard guard(call->starting);
    Publications::Ticket ticket =
        publications().find(caller, key, [call](const absl::Status &found, Published part) {
            end_piece_call(call, found, std::move(part));
        });
    options->SetCancelCallback([call, ticket] {
        if (publications().withdraw(ticket))
            end_piece_call(call, absl::CancelledError("the receiver has gone"), {});
    });
}

} // namespace dtf
