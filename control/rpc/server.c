#include "control/rpc/server.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/thread.h"
#include "control/rpc/credentials.h"
#include "control/rpc/listener.h"
#include "control/rpc/message.h"

#include <stdatomic.h>
#include <stdlib.h>

#define STOP_GRACE_NS (200 * NS_PER_MS)
#define MAX_METHOD_IN_MESSAGE 200

struct server {
    struct server_setup setup;
    const struct server_method *services[SERVER_MAX_SERVICES];
    struct listener *listener; /* Until it has stopped. */
    uint16_t port;
    atomic_uint_fast64_t call_count;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t calls;
    size_t streams; /* Calls that last as long as their callers like. */
};

struct server_call {
    struct server *server;
    const struct server_method *method;
    struct listener_call taken;
    void *ticket; /* The gate's. */
    const struct server_events *events;
    void *context;
    atomic_uint batches; /* Outstanding. The finish counts from the beginning. */
    struct rpc_tag read_tag, write_tag, finish_tag, close_tag;
    grpc_byte_buffer *incoming, *outgoing;
    grpc_slice details;
    grpc_metadata trailer;
    grpc_metadata *proof; /* Of our token, for a caller that has proved its own; or NULL. */
    bool serving, is_stream, headers_sent, status_sent;
    int cancelled;
};

static const struct server_events no_events;

static void on_read(struct rpc_tag *tag, bool ok);
static void on_written(struct rpc_tag *tag, bool ok);
static void on_finished(struct rpc_tag *tag, bool ok);

static void end_batch(struct server_call *call)
{
    if (atomic_fetch_sub(&call->batches, 1) > 1)
        return;
    if (call->events->on_closed)
        call->events->on_closed(call->context, call->status_sent && !call->cancelled);
    struct server *server = call->server;
    if (call->ticket)
        server->setup.gate->on_closed(call->ticket);
    pthread_mutex_lock(&server->lock);
    server->streams -= call->is_stream;
    if (--server->calls == server->streams)
        pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->lock);
    listener_release(call->taken);
    free(call);
}

/* gRPC refuses a batch only for a misuse, such as two reads at once. */
static void start_batch(struct server_call *call, const grpc_op *ops, size_t count, struct rpc_tag *tag,
                        rpc_event_fn run)
{
    grpc_call *grpc = call->taken.grpc;
    if (tag != &call->finish_tag)
        atomic_fetch_add(&call->batches, 1);
    grpc_call_start_batch(grpc, ops, count, rpc_tag(tag, run), NULL);
}

static size_t add_outgoing(struct server_call *call, grpc_byte_buffer *message, grpc_op *ops)
{
    size_t count = 0;
    if (!call->headers_sent)
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA,
                      .data.send_initial_metadata = {.count = call->proof != NULL, .metadata = call->proof}};
    if (message)
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = message};
    call->headers_sent = true;
    call->outgoing = message;
    return count;
}

static void drop_outgoing(struct server_call *call)
{
    grpc_byte_buffer_destroy(call->outgoing);
    call->outgoing = NULL;
}

static void finish(struct server_call *call, grpc_byte_buffer *response, const dtf_error *error)
{
    grpc_op ops[3] = {0};
    size_t count = add_outgoing(call, response, ops);
    call->details = error ? grpc_slice_from_copied_string(error->message) : grpc_empty_slice();
    call->trailer.key = grpc_slice_from_static_string(RPC_OWN_STATUS_KEY);
    call->trailer.value = grpc_slice_from_static_string("1");
    ops[count++] = (grpc_op){
        .op = GRPC_OP_SEND_STATUS_FROM_SERVER,
        .data.send_status_from_server = {.trailing_metadata_count = error ? 1 : 0,
                                         .trailing_metadata = &call->trailer,
                                         .status = error ? (grpc_status_code)error->code : GRPC_STATUS_OK,
                                         .status_details = &call->details}};
    start_batch(call, ops, count, &call->finish_tag, on_finished);
}

void server_call_finish(struct server_call *call, const dtf_error *error)
{
    finish(call, NULL, error);
}

void server_call_respond(struct server_call *call, const ProtobufCMessage *response)
{
    static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the node has no memory for the reply"};
    grpc_byte_buffer *packed = message_pack(response);
    finish(call, packed, packed ? NULL : &no_memory);
}

void server_call_write(struct server_call *call, grpc_byte_buffer *message)
{
    grpc_op ops[2] = {0};
    start_batch(call, ops, add_outgoing(call, message, ops), &call->write_tag, on_written);
}

void server_call_answer(struct server_call *call, grpc_byte_buffer *reply)
{
    if (!call->is_stream) {
        call->is_stream = true;
        pthread_mutex_lock(&call->server->lock);
        call->server->streams++;
        pthread_mutex_unlock(&call->server->lock);
    }
    server_call_write(call, reply);
}

void server_call_read(struct server_call *call)
{
    grpc_op op = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->incoming};
    start_batch(call, &op, 1, &call->read_tag, on_read);
}

void server_call_watch(struct server_call *call, const struct server_events *events, void *context)
{
    call->events = events;
    call->context = context;
}

static void on_written(struct rpc_tag *tag, bool ok)
{
    struct server_call *call = CONTAINER_OF(tag, struct server_call, write_tag);
    drop_outgoing(call);
    if (call->is_stream && ok)
        server_call_read(call);
    else if (call->is_stream)
        server_call_finish(call, NULL);
    else if (call->events->on_written)
        call->events->on_written(call->context, ok);
    end_batch(call);
}

static void on_finished(struct rpc_tag *tag, bool ok)
{
    struct server_call *call = CONTAINER_OF(tag, struct server_call, finish_tag);
    drop_outgoing(call);
    grpc_slice_unref(call->details);
    call->status_sent = ok;
    end_batch(call);
}

static void on_close(struct rpc_tag *tag, bool ok)
{
    struct server_call *call = CONTAINER_OF(tag, struct server_call, close_tag);
    if ((!ok || call->cancelled) && call->events->on_cancelled)
        call->events->on_cancelled(call->context);
    end_batch(call);
}

static void serve(struct server_call *call, grpc_byte_buffer *message)
{
    const struct server_method *method = call->method;
    void *request = message ? message_unpack(method->request_type, message) : NULL;
    if (request) {
        method->serve(call->server->setup.context, call, request);
        message_free(request);
    } else {
        dtf_error error;
        error_format(&error, DTF_INVALID_ARGUMENT, "%s: the request is not a %s", method->name,
                     method->request_type->name);
        server_call_finish(call, &error);
    }
}

static void watch_close(struct server_call *call)
{
    grpc_op op = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                  .data.recv_close_on_server.cancelled = &call->cancelled};
    start_batch(call, &op, 1, &call->close_tag, on_close);
}

static void on_read(struct rpc_tag *tag, bool ok)
{
    struct server_call *call = CONTAINER_OF(tag, struct server_call, read_tag);
    grpc_byte_buffer *message = call->incoming;
    call->incoming = NULL;
    if (!call->serving) {
        call->serving = true;
        /* Not earlier, so that a cancel can't be reported before the method watches for it. */
        watch_close(call);
        serve(call, ok ? message : NULL);
    } else if (call->is_stream && ok && message) {
        serve(call, message);
    } else if (call->is_stream) {
        server_call_finish(call, NULL);
    } else if (call->events->on_read) {
        call->events->on_read(call->context, ok && message);
    }
    grpc_byte_buffer_destroy(message);
    end_batch(call);
}

static const struct server_method *find_method(const struct server *server, grpc_slice name)
{
    for (size_t i = 0; i < server->setup.service_count; i++)
        for (const struct server_method *method = server->services[i]; method->name; method++)
            if (grpc_slice_eq(name, grpc_slice_from_static_string(method->name)))
                return method;
    return NULL;
}

static dtf_code check_call(struct server_call *call, size_t calls, grpc_slice name,
                           const grpc_metadata_array *metadata, dtf_error *error)
{
    const struct credentials *credentials = call->server->setup.credentials;
    dtf_code code = credentials_check_proof(credentials, TOKEN_CALLER, call->taken.grpc, metadata, error);
    if (code != DTF_OK)
        return code;
    call->proof = credentials_proof(credentials, TOKEN_SERVER);
    if (!call->method)
        return error_set(error, DTF_UNIMPLEMENTED, "%.*s is not served by a C node, which only moves tensors",
                         (int)MIN(GRPC_SLICE_LENGTH(name), MAX_METHOD_IN_MESSAGE),
                         (const char *)GRPC_SLICE_START_PTR(name));
    if (calls > SERVER_MAX_CALLS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the node is serving %d calls, which is its limit",
                         SERVER_MAX_CALLS);
    return DTF_OK;
}

void server_call_admit(struct server_call *call, void *ticket, const dtf_error *refusal)
{
    call->ticket = ticket;
    if (!refusal) {
        server_call_read(call);
        return;
    }
    watch_close(call);
    server_call_finish(call, refusal);
}

void *server_call_ticket(const struct server_call *call)
{
    return call->ticket;
}

void server_call_drop(struct server_call *call, const dtf_error *why)
{
    grpc_call_cancel_with_status(call->taken.grpc, (grpc_status_code)why->code, why->message, NULL);
}

void server_call_break_if_stuck(struct server_call *call)
{
    struct socket_end caller = rpc_peer(call->taken.grpc);
    listener_break_stuck(call->server->listener, &caller);
}

uint64_t server_call_bytes_taken(struct server_call *call)
{
    struct socket_end own = {.port = call->server->port}, caller = rpc_peer(call->taken.grpc);
    return sockets_bytes_acknowledged(&own, &caller);
}

static void begin_call(void *context, struct listener_call taken, grpc_slice name,
                       const grpc_metadata_array *headers)
{
    struct server *server = context;
    struct server_call *call = calloc(1, sizeof *call);
    if (!call) {
        grpc_call_cancel_with_status(taken.grpc, GRPC_STATUS_RESOURCE_EXHAUSTED, "the node is out of memory",
                                     NULL);
        listener_release(taken);
        return;
    }
    call->server = server;
    call->method = find_method(server, name);
    call->taken = taken;
    call->events = &no_events;
    atomic_init(&call->batches, 1);
    pthread_mutex_lock(&server->lock);
    size_t calls = ++server->calls;
    pthread_mutex_unlock(&server->lock);
    struct server_arrival arrival = {call->method, rpc_header(headers, RPC_CALLER_KEY),
                                     rpc_header(headers, RPC_CALLEE_KEY),
                                     rpc_header(headers, RPC_BACKGROUND_KEY).data != NULL};
    if (!arrival.background && (!call->method || !call->method->uncounted))
        atomic_fetch_add_explicit(&server->call_count, 1, memory_order_relaxed);

    dtf_error error;
    if (check_call(call, calls, name, headers, &error) != DTF_OK)
        server_call_admit(call, NULL, &error);
    else if (server->setup.gate)
        server->setup.gate->on_arrival(server->setup.context, call, &arrival);
    else
        server_call_admit(call, NULL, NULL);
}

dtf_code server_start(struct rpc *rpc, const struct server_setup *setup, struct server **started,
                      dtf_error *error)
{
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "listen on %s: out of memory", setup->host);
    server->setup = *setup;
    for (size_t i = 0; i < setup->service_count; i++)
        server->services[i] = setup->services[i];
    pthread_mutex_init(&server->lock, NULL);
    pthread_cond_init(&server->changed, NULL);
    struct listener_setup port = {setup->host, setup->port, setup->credentials, setup->peer_timeout_ms,
                                  begin_call,  server};
    dtf_code code = listener_start(rpc, &port, &server->listener, error);
    if (code != DTF_OK) {
        server_destroy(server);
        return code;
    }
    server->port = listener_port(server->listener);
    *started = server;
    return DTF_OK;
}

void server_stop(struct server *server)
{
    uint64_t grace = clock_now() + STOP_GRACE_NS;
    listener_close(server->listener);
    /* Calls that have been finished get to tell their callers why. */
    pthread_mutex_lock(&server->lock);
    while (server->calls > server->streams && cond_wait_until(&server->changed, &server->lock, grace))
        continue;
    pthread_mutex_unlock(&server->lock);
    listener_destroy(server->listener);
}

void server_destroy(struct server *server)
{
    pthread_cond_destroy(&server->changed);
    pthread_mutex_destroy(&server->lock);
    free(server);
}

uint16_t server_port(const struct server *server)
{
    return server->port;
}

uint64_t server_call_count(struct server *server)
{
    return atomic_load_explicit(&server->call_count, memory_order_relaxed);
}
