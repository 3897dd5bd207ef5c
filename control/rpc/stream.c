#include "control/rpc/stream.h"

#include "base/error.h"
#include "control/rpc/message.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

struct exchange {
    STAILQ_ENTRY(exchange) link;
    grpc_byte_buffer *request; /* Until it is written. */
    stream_reply_fn done;
    void *context;
};

/* One of a stream's calls. It is freed when it closes, which may be after the next has opened. */
struct line {
    struct stream *stream;
    struct client_call *call;
    STAILQ_HEAD(, exchange) exchanges;
    struct exchange *unwritten; /* The first such. */
    size_t count;
    bool writing;
    const dtf_error *cut; /* Why this end gave it up. */
};

struct stream {
    struct client *client;
    struct client_target target;
    pthread_mutex_t lock; /* Guards its lines too. */
    struct line *line;
    char address[];
};

static const dtf_error cancelled = {DTF_CANCELLED, "cancelled"};

struct stream *stream_create(struct client *client, const struct client_target *target)
{
    size_t size = strlen(target->address) + 1;
    struct stream *stream = calloc(1, sizeof *stream + size);
    if (!stream)
        return NULL;
    stream->client = client;
    stream->target = *target;
    stream->target.address = memcpy(stream->address, target->address, size);
    pthread_mutex_init(&stream->lock, NULL);
    return stream;
}

void stream_destroy(struct stream *stream)
{
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}

/* With the lock held. */
static void cut(struct line *line, const dtf_error *why)
{
    line->cut = why;
    line->stream->line = NULL;
    client_call_cancel(line->call);
}

/* With the lock held. */
static void write_next(struct line *line)
{
    struct exchange *exchange = line->unwritten;
    if (line->writing || line->cut || !exchange)
        return;
    line->writing = true;
    line->unwritten = STAILQ_NEXT(exchange, link);
    client_call_write(line->call, exchange->request);
    exchange->request = NULL;
}

static void on_sent(void *context, struct client_call *call)
{
    (void)call;
    struct line *line = context;
    pthread_mutex_lock(&line->stream->lock);
    line->writing = false;
    write_next(line);
    pthread_mutex_unlock(&line->stream->lock);
}

static void on_message(void *context, struct client_call *call, grpc_byte_buffer *message)
{
    static const dtf_error unasked = {DTF_INTERNAL, "the stream carried a reply to no request"};
    struct line *line = context;
    pthread_mutex_lock(&line->stream->lock);
    struct exchange *exchange = STAILQ_FIRST(&line->exchanges);
    if (!line->cut && exchange == line->unwritten)
        cut(line, &unasked);
    bool answered = !line->cut;
    if (answered) {
        STAILQ_REMOVE_HEAD(&line->exchanges, link);
        if (--line->count == 0)
            client_call_rest(call);
    }
    pthread_mutex_unlock(&line->stream->lock);
    if (!answered)
        return;
    exchange->done(exchange->context, NULL, message);
    free(exchange);
    client_call_read(call);
}

static void on_closed(void *context, const dtf_error *error)
{
    static const dtf_error early = {DTF_INTERNAL, "the stream ended before the reply"};
    struct line *line = context;
    pthread_mutex_lock(&line->stream->lock);
    if (line->cut)
        error = line->cut;
    else
        line->stream->line = NULL;
    pthread_mutex_unlock(&line->stream->lock);
    for (struct exchange *exchange = STAILQ_FIRST(&line->exchanges), *next; exchange; exchange = next) {
        next = STAILQ_NEXT(exchange, link);
        exchange->done(exchange->context, error ? error : &early, NULL);
        grpc_byte_buffer_destroy(exchange->request);
        free(exchange);
    }
    free(line);
}

/* With the lock held. The first request goes with the call's headers. */
static dtf_code open_line(struct stream *stream, const ProtobufCMessage *request, dtf_error *error)
{
    static const struct client_events events = {on_message, on_sent, on_closed};
    struct line *line = malloc(sizeof *line);
    if (!line)
        return error_no_memory(error);
    *line = (struct line){.stream = stream, .writing = true};
    STAILQ_INIT(&line->exchanges);
    dtf_code code =
        client_stream(stream->client, &stream->target, request, &events, line, &line->call, error);
    if (code == DTF_OK)
        stream->line = line;
    else
        free(line);
    return code;
}

/* With the lock held. */
static dtf_code enqueue(struct stream *stream, struct exchange *exchange, const ProtobufCMessage *request,
                        dtf_error *error)
{
    if (stream->line && stream->line->count == 0 && !client_call_resume(stream->line->call))
        cut(stream->line, &cancelled);
    dtf_code code = DTF_OK;
    if (!stream->line)
        code = open_line(stream, request, error);
    else if (stream->line->count == STREAM_MAX_EXCHANGES)
        code = error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "the stream has %u exchanges under way, which is its limit", STREAM_MAX_EXCHANGES);
    else if (!(exchange->request = message_pack(request)))
        code = error_no_memory(error);
    if (code != DTF_OK)
        return code;
    struct line *line = stream->line;
    STAILQ_INSERT_TAIL(&line->exchanges, exchange, link);
    line->count++;
    if (exchange->request && !line->unwritten)
        line->unwritten = exchange;
    write_next(line);
    return DTF_OK;
}

dtf_code stream_send(struct stream *stream, const ProtobufCMessage *request, stream_reply_fn done,
                     void *context, dtf_error *error)
{
    struct exchange *exchange = malloc(sizeof *exchange);
    if (!exchange)
        return error_no_memory(error);
    *exchange = (struct exchange){.done = done, .context = context};
    pthread_mutex_lock(&stream->lock);
    dtf_code code = enqueue(stream, exchange, request, error);
    pthread_mutex_unlock(&stream->lock);
    if (code != DTF_OK)
        free(exchange);
    return code;
}

void stream_cancel(struct stream *stream)
{
    pthread_mutex_lock(&stream->lock);
    if (stream->line)
        cut(stream->line, &cancelled);
    pthread_mutex_unlock(&stream->lock);
}
