/* TensorFlow's EagerService, as far as a client needs it of a task on which it runs nothing. */
#include "base/error.h"
#include "base/macros.h"
#include "control/rpc/message.h"
#include "control/rpc/server.h"
#include "control/tensorflow/device_list.h"
#include "control/tensorflow/services.h"
#include "eager.pb-c.h"

#include <inttypes.h>
#include <stdlib.h>

#define SERVICE "/tensorflow.eager.EagerService/"

/* A client that dies closes nothing, so past this the context that was used longest ago is forgotten. */
#define MAX_CONTEXTS 4096

struct context {
    uint64_t id, view;
};

/* The clients that know this run of the node. A client that finds its context missing takes the node for
 * restarted, and reads its device anew. Only the RPC thread uses it. */
struct eager {
    size_t count;
    struct context by_last_use[MAX_CONTEXTS];
};

static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the node is out of memory"};

static void remove_at(struct eager *eager, size_t index)
{
    struct context *at = &eager->by_last_use[index];
    memmove(at, at + 1, (--eager->count - index) * sizeof *at);
}

static struct context *append(struct eager *eager, struct context context)
{
    if (eager->count == MAX_CONTEXTS)
        remove_at(eager, 0);
    eager->by_last_use[eager->count] = context;
    return &eager->by_last_use[eager->count++];
}

/* Makes it the last, and gives it; or NULL if it is unknown. */
static struct context *touch(struct eager *eager, uint64_t id)
{
    for (size_t i = eager->count; i-- > 0;) {
        struct context context = eager->by_last_use[i];
        if (context.id == id) {
            remove_at(eager, i);
            return append(eager, context);
        }
    }
    return NULL;
}

static void serve_nothing(void *node, struct server_call *call, void *message)
{
    (void)node;
    (void)message;
    Tensorflow__Eager__Unread response = TENSORFLOW__EAGER__UNREAD__INIT;
    server_call_respond(call, &response.base);
}

/* Finishes the call if there is no such context. */
static struct context *use_context(dtf_node *node, struct server_call *call, uint64_t id)
{
    struct context *context = touch(parts_of(node)->eager, id);
    if (!context) {
        dtf_error error;
        error_format(&error, DTF_ABORTED, "%s has no eager context %" PRIu64 "; it has probably restarted",
                     parts_of(node)->self->name, id);
        server_call_finish(call, &error);
    }
    return context;
}

static void serve_create_context(void *node, struct server_call *call, void *message)
{
    const Tensorflow__Eager__CreateContextRequest *request = message;
    struct eager *eager = parts_of(node)->eager;
    if (touch(eager, request->context_id))
        eager->count--;
    append(eager, (struct context){request->context_id, request->context_view_id});
    struct device_list devices;
    device_list_init(&devices, parts_of(node)->self);
    Tensorflow__Eager__CreateContextResponse response = TENSORFLOW__EAGER__CREATE_CONTEXT_RESPONSE__INIT;
    response.n_device_attributes = COUNT_OF(devices.all);
    response.device_attributes = devices.all;
    server_call_respond(call, &response.base);
}

static void serve_update_context(void *node, struct server_call *call, void *message)
{
    const Tensorflow__Eager__UpdateContextRequest *request = message;
    struct context *context = use_context(node, call, request->context_id);
    if (!context)
        return;
    context->view = request->context_view_id;
    struct device_list devices;
    device_list_init(&devices, parts_of(node)->self);
    Tensorflow__Eager__UpdateContextResponse response = TENSORFLOW__EAGER__UPDATE_CONTEXT_RESPONSE__INIT;
    response.n_device_attributes = COUNT_OF(devices.all);
    response.device_attributes = devices.all;
    server_call_respond(call, &response.base);
}

static void serve_keep_alive(void *node, struct server_call *call, void *message)
{
    const Tensorflow__Eager__KeepAliveRequest *request = message;
    const struct context *context = use_context(node, call, request->context_id);
    if (!context)
        return;
    Tensorflow__Eager__KeepAliveResponse response = TENSORFLOW__EAGER__KEEP_ALIVE_RESPONSE__INIT;
    response.context_view_id = context->view;
    server_call_respond(call, &response.base);
}

static void serve_close_context(void *node, struct server_call *call, void *message)
{
    const Tensorflow__Eager__CloseContextRequest *request = message;
    const struct context *known = touch(parts_of(node)->eager, request->context_id);
    /* A later view is one that the client has opened in place of this. */
    if (known && known->view <= request->context_view_id)
        parts_of(node)->eager->count--;
    serve_nothing(node, call, message);
}

static void refuse_to_run(void *node, struct server_call *call, void *message)
{
    (void)message;
    dtf_error error;
    error_format(
        &error, DTF_UNIMPLEMENTED,
        "%s is a C node, which only moves tensors and runs no ops; place the op on a TensorFlow task, "
        "and read the node's tensors there with tf.raw_ops.Recv",
        parts_of(node)->self->name);
    server_call_finish(call, &error);
}

/* A client registers each of its functions with every task, and waits for them all when it synchronises.
 * Those items succeed, in any context. Finishes the call if it gives NULL. */
static grpc_byte_buffer *acknowledge(dtf_node *node, struct server_call *call,
                                     const Tensorflow__Eager__EnqueueRequest *request)
{
    for (size_t i = 0; i < request->n_queue; i++) {
        const Tensorflow__Eager__QueueItem *item = request->queue[i];
        if (item->operation.len > 0 || item->send_tensor.len > 0 || item->send_packed_handle.len > 0) {
            refuse_to_run(node, call, NULL);
            return NULL;
        }
    }
    Tensorflow__Eager__Unread done = TENSORFLOW__EAGER__UNREAD__INIT;
    Tensorflow__Eager__EnqueueResponse response = TENSORFLOW__EAGER__ENQUEUE_RESPONSE__INIT;
    response.queue_response = calloc(request->n_queue + 1, sizeof(Tensorflow__Eager__Unread *));
    while (response.queue_response && response.n_queue_response < request->n_queue)
        response.queue_response[response.n_queue_response++] = &done;
    grpc_byte_buffer *packed = response.queue_response ? message_pack(&response.base) : NULL;
    free(response.queue_response);
    if (!packed)
        server_call_finish(call, &no_memory);
    return packed;
}

/* Enqueue is a stream of one exchange. */
static void serve_enqueue(void *node, struct server_call *call, void *request)
{
    grpc_byte_buffer *reply = acknowledge(node, call, request);
    if (reply)
        server_call_answer(call, reply);
}

#define METHOD(method, request, function)                                                                    \
    {                                                                                                        \
        .name = SERVICE method, .request_type = &tensorflow__eager__##request##__descriptor,                 \
        .serve = (function)                                                                                  \
    }

static const struct server_method methods[] = {
    METHOD("CreateContext", create_context_request, serve_create_context),
    METHOD("UpdateContext", update_context_request, serve_update_context),
    METHOD("KeepAlive", keep_alive_request, serve_keep_alive),
    METHOD("CloseContext", close_context_request, serve_close_context),
    METHOD("Enqueue", enqueue_request, serve_enqueue),
    METHOD("StreamingEnqueue", enqueue_request, serve_enqueue),
    METHOD("WaitQueueDone", unread, serve_nothing),
    METHOD("RunComponentFunction", unread, refuse_to_run),
    {0}};

const struct part eager_part = {.methods = methods, .state_size = sizeof(struct eager)};
