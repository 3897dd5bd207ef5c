/* The sender's end of /dtf.Node/Fetch, which node.proto describes. One chunk is in gRPC's hands at a time, so
 * HTTP/2's flow control paces the reading. */
#include "base/error.h"
#include "base/macros.h"
#include "control/fallback/fallback.h"
#include "control/part.h"
#include "control/rpc/message.h"
#include "control/transfer/plugin_requests.h"
#include "node.pb-c.h"

#include <stdlib.h>

#define CHUNK_SIZE (256 * KIB)

struct stream {
    struct request request;
    struct server_call *call;
    uint64_t position;
    size_t unsent; /* The size of the chunk that is being written. */
    bool has_receipt;
    char names[]; /* The receiver, a NUL, and the key. */
};

static const dtf_error gone = {DTF_CANCELLED, "the receiver has gone"};
static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the sender is out of memory"};

static void on_reply(struct request *request, const dtf_error *error)
{
    struct stream *stream = CONTAINER_OF(request, struct stream, request);
    Dtf__FetchHeader header = DTF__FETCH_HEADER__INIT;
    header.metadata = message_bytes(request->metadata.data, request->metadata.size);
    header.size = request->payload.size;
    header.wants_receipt = request->offer != NULL;
    grpc_byte_buffer *message = error ? NULL : message_pack(&header.base);
    if (message)
        server_call_write(stream->call, message);
    else
        server_call_finish(stream->call, error ? error : &no_memory);
}

static void write_chunk(struct stream *stream)
{
    stream->unsent = (size_t)MIN(stream->request.payload.size - stream->position, CHUNK_SIZE);
    void *data;
    dtf_error error;
    grpc_byte_buffer *chunk = message_create(stream->unsent, &data);
    if (!chunk) {
        server_call_finish(stream->call, &no_memory);
    } else if (request_read(&stream->request, stream->position, data, stream->unsent, &error) != DTF_OK) {
        grpc_byte_buffer_destroy(chunk);
        server_call_finish(stream->call, &error);
    } else {
        server_call_write(stream->call, chunk);
    }
}

static void on_written(void *context, bool ok)
{
    struct stream *stream = context;
    if (!ok) {
        server_call_finish(stream->call, &gone);
        return;
    }
    stream->position += stream->unsent;
    bool whole = stream->position == stream->request.payload.size;
    router_count_grpc(stream->request.node->router, stream->names, true, stream->unsent, whole);
    if (!whole)
        write_chunk(stream);
    else if (stream->request.offer)
        server_call_read(stream->call);
    else
        server_call_finish(stream->call, NULL);
}

static void on_read(void *context, bool got_message)
{
    struct stream *stream = context;
    stream->has_receipt = got_message;
    server_call_finish(stream->call, got_message ? NULL : &gone);
}

static void on_cancelled(void *context)
{
    struct stream *stream = context;
    request_cancel(&stream->request, &gone);
}

static void on_closed(void *context, bool delivered)
{
    static const dtf_error unknown = {DTF_UNAVAILABLE,
                                      "lost the connection just as the receiver was taking it"};
    struct stream *stream = context;
    if (stream->has_receipt)
        request_done(&stream->request, delivered ? NULL : &unknown);
    else
        request_done(&stream->request, &gone);
    free(stream);
}

static dtf_code create_stream(dtf_node *node, const Dtf__FetchRequest *fetch, struct stream **created,
                              dtf_error *error)
{
    size_t task_size = fetch->task.len;
    if (task_size == 0 || task_size > ROUTER_MAX_TASK || memchr(fetch->task.data, 0, task_size) ||
        fetch->key.len == 0 || fetch->key.len > DTF_PLUGIN_MAX_KEY)
        return error_set(error, DTF_INVALID_ARGUMENT, "the request's task or key is missing or too long");
    struct stream *stream = calloc(1, sizeof *stream + task_size + 1 + fetch->key.len);
    if (!stream)
        return error_copy(error, &no_memory);
    dtf_bytes task = {memcpy(stream->names, fetch->task.data, task_size), task_size};
    dtf_bytes key = {memcpy(stream->names + task_size + 1, fetch->key.data, fetch->key.len), fetch->key.len};
    stream->request = (struct request){.node = node, .reply = on_reply, .receiver = task};
    dtf_code code = request_decode(&stream->request, key, error);
    if (code == DTF_OK)
        *created = stream;
    else
        free(stream);
    return code;
}

static void serve_fetch(void *context, struct server_call *call, void *message)
{
    static const struct server_events events = {on_written, on_read, on_cancelled, on_closed};
    struct stream *stream = NULL;
    dtf_error error;
    if (fallback_check_allowed(context, &error) == DTF_OK)
        create_stream(context, message, &stream, &error);
    if (!stream) {
        server_call_finish(call, &error);
        return;
    }
    stream->call = call;
    server_call_watch(call, &events, stream);
    request_submit(&stream->request);
}

dtf_code fallback_check_allowed(const dtf_node *node, dtf_error *error)
{
    if (router_allows_grpc(node->router))
        return DTF_OK;
    return error_set(error, DTF_FAILED_PRECONDITION,
                     "%s sends no payloads over gRPC, because its \"fallback\" is false; give both nodes a "
                     "transport that works between them",
                     node->name);
}

static const struct server_method methods[] = {
    {METHOD_FETCH, &dtf__fetch_request__descriptor, serve_fetch, false}, {0}};

const struct part fallback_part = {.methods = methods};
