/* The handshake is a RecvTensor call, because that is the one that TensorFlow lets a transport answer. */
#include "control/peers/handshake.h"
#include "control/peers/callers.h"
#include "control/peers/calls.h"
#include "control/proto/methods.h"
#include "control/rpc/message.h"
#include "host/tensor_wire.h"
#include "worker.pb-c.h"

#include <stdlib.h>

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
    const Tensorflow__RecvTensorResponse *response = message;
    dtf_bytes answer = {0};
    if (!error && !unwrap(response->transport_options, &answer))
        error = &empty;
    router_exchanged(exchange, error, answer);
}

static void call(dtf_node *node, struct call_spec spec, const char *key, dtf_bytes bytes,
                 struct router_exchange *exchange)
{
    Tensorflow__Any options = wrap(bytes);
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.rendezvous_key = message_text(key);
    request.transport_options = &options;
    spec.method = METHOD_RECV_TENSOR;
    spec.response_type = &tensorflow__recv_tensor_response__descriptor;
    dtf_error error;
    if (call_start(parts_of(node)->calls, &spec, &request.base, on_response, exchange, NULL, &error) ==
        DTF_OK)
        return;
    if (error.code == DTF_INVALID_ARGUMENT)
        error.code = DTF_NOT_FOUND; /* The router would take it for a peer without plugins. */
    else if (error.code == DTF_FAILED_PRECONDITION)
        error.code = DTF_CANCELLED; /* This node has stopped. */
    router_exchanged(exchange, &error, (dtf_bytes){0});
}

void handshake_exchange(void *context, const char *task, dtf_bytes offer, struct router_exchange *exchange)
{
    struct call_spec spec = {
        .task = task, .deadline_ns = deadline_after(ROUTER_HANDSHAKE_MS), .redial = true};
    call(context, spec, HANDSHAKE_KEY, offer, exchange);
}

void handshake_open_lifeline(void *context, const char *task, dtf_bytes request,
                             struct router_exchange *exchange)
{
    struct call_spec spec = {.task = task, .one_try = true, .background = true};
    call(context, spec, LIFELINE_KEY, request, exchange);
}

static void on_answered(void *call, dtf_bytes answer)
{
    Tensorflow__Any options = wrap(answer);
    Tensorflow__RecvTensorResponse response = TENSORFLOW__RECV_TENSOR_RESPONSE__INIT;
    response.transport_options = &options;
    server_call_respond(call, &response.base);
}

struct lifeline_call {
    struct router *router;
    struct server_call *call;
};

static void on_lifeline_cancelled(void *context)
{
    struct lifeline_call *lifeline = context;
    router_lifeline_broke(lifeline->router, lifeline->call);
}

static void on_lifeline_closed(void *context, bool delivered)
{
    (void)delivered;
    free(context);
}

static void serve_lifeline(struct router *router, struct server_call *call, dtf_bytes request)
{
    static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the node is out of memory"};
    static const struct server_events events = {.on_cancelled = on_lifeline_cancelled,
                                                .on_closed = on_lifeline_closed};
    struct lifeline_call *lifeline = malloc(sizeof *lifeline);
    if (!lifeline) {
        server_call_finish(call, &no_memory);
        return;
    }
    *lifeline = (struct lifeline_call){router, call};
    server_call_watch(call, &events, lifeline);
    router_accept_lifeline(router, request, on_answered, call);
}

bool handshake_serve(struct router *router, struct server_call *call,
                     const Tensorflow__RecvTensorRequest *request)
{
    static const dtf_error empty = {DTF_INVALID_ARGUMENT, "transport_options holds no handshake"};
    bool is_lifeline = message_text_is(request->rendezvous_key, LIFELINE_KEY);
    if (!is_lifeline && !message_text_is(request->rendezvous_key, HANDSHAKE_KEY))
        return false;
    dtf_bytes bytes;
    if (!unwrap(request->transport_options, &bytes))
        server_call_finish(call, &empty);
    else if (is_lifeline)
        serve_lifeline(router, call, bytes);
    else
        router_accept(router, bytes, caller_of(call), on_answered, call);
    return true;
}
