/* The handshake is a RecvTensor call, because that is the one that TensorFlow lets a transport answer. */
#include "control/handshake.h"
#include "base/error.h"
#include "control/calls.h"
#include "control/executor.h"
#include "control/rpc/message.h"
#include "control/worker/methods.h"
#include "plugin/loader/tensor_wire.h"
#include "worker.pb-c.h"

#define HANDSHAKE_TIMEOUT_MS 15000

static Tensorflow__Any wrap(dtf_bytes bytes)
{
    Tensorflow__Any any = TENSORFLOW__ANY__INIT;
    any.type_url = message_text(HANDSHAKE_TYPE_URL);
    any.value = message_bytes(bytes.data, bytes.size);
    return any;
}

static bool unwrap(const Tensorflow__Any *any, dtf_bytes *bytes)
{
    if (!any || !message_text_is(any->type_url, HANDSHAKE_TYPE_URL) || any->value.len > ROUTER_MAX_HANDSHAKE)
        return false;
    *bytes = message_view(any->value);
    return true;
}

static void on_response(void *exchange, const dtf_error *error, void *message)
{
    static const dtf_error empty = {DTF_UNIMPLEMENTED, "its reply holds no handshake"};
    static const dtf_error silent = {DTF_UNAVAILABLE, "it did not answer the handshake in time"};
    const Tensorflow__RecvTensorResponse *response = message;
    dtf_bytes answer = {0};
    if (!error && !unwrap(response->transport_options, &answer))
        error = &empty;
    else if (error && error->code == DTF_DEADLINE_EXCEEDED)
        error = &silent; /* The deadline was ours, not that of the receives that wait. */
    router_exchanged(exchange, error, answer);
}

void handshake_exchange(void *context, const char *task, dtf_bytes offer, struct router_exchange *exchange)
{
    dtf_node *node = context;
    Tensorflow__Any options = wrap(offer);
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.rendezvous_key = message_text(HANDSHAKE_KEY);
    request.transport_options = &options;

    struct call_spec spec = {.task = task,
                             .method = METHOD_RECV_TENSOR,
                             .response_type = &tensorflow__recv_tensor_response__descriptor,
                             .deadline_ns = deadline_after(HANDSHAKE_TIMEOUT_MS),
                             .cause_only = true};
    dtf_error error;
    if (call_start(node, &spec, &request.base, on_response, exchange, NULL, &error) == DTF_OK)
        return;
    if (error.code == DTF_INVALID_ARGUMENT)
        error.code = DTF_NOT_FOUND; /* The router would take it for a peer without plugins. */
    else if (error.code == DTF_FAILED_PRECONDITION)
        error.code = DTF_CANCELLED; /* This node has stopped. */
    router_exchanged(exchange, &error, (dtf_bytes){0});
}

static void on_answered(void *call, dtf_bytes answer)
{
    Tensorflow__Any options = wrap(answer);
    Tensorflow__RecvTensorResponse response = TENSORFLOW__RECV_TENSOR_RESPONSE__INIT;
    response.transport_options = &options;
    server_call_respond(call, &response.base);
}

void handshake_serve(dtf_node *node, struct server_call *call, const Tensorflow__Any *options)
{
    static const dtf_error empty = {DTF_INVALID_ARGUMENT, "transport_options holds no handshake"};
    dtf_bytes offer;
    if (unwrap(options, &offer))
        router_accept(node->router, offer, on_answered, call);
    else
        server_call_finish(call, &empty);
}
