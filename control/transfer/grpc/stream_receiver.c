/* The receiver's end of /dtf.Node/Fetch and /dtf.Node/ReadChunks, which node.proto describes. A fetch waits
 * on a call of its own, so that it holds up no other, and only asks the peer's stream for chunks that are
 * ready. */
#include "base/error.h"
#include "control/peers/calls.h"
#include "control/rpc/message.h"
#include "control/rpc/stream.h"
#include "control/transfer/grpc/payloads.h"
#include "control/transfer/grpc/stream.h"
#include "control/transfer/grpc/unary_receiver.h"
#include "control/transfer/receive.h"
#include "node.pb-c.h"

#include <dtf/worker.h>

#include <stdlib.h>

/* How many chunks one fetch has asked for at a time, and so can put before another's. */
#define CHUNK_WINDOW 16

/* The stream to one address. */
struct lane {
    struct table_entry link;
    struct stream *stream;
    size_t readers;
    char address[];
};

enum fetch_state {
    FETCH_WAITING, /* For the header. */
    FETCH_READING,
    FETCH_WHOLE,
    FETCH_REFUSED, /* The sender has no more for it, and the call's status will say why. */
    FETCH_FAILED,
    FETCH_OVER /* The receive has completed, and replies to the chunks still asked for are dropped. */
};

struct fetch {
    struct receive *receive;
    /* Set under the node's lock. */
    struct client_call *call;
    uint32_t retries;
    struct timer backoff;
    struct job job;
    /* The rest is the RPC thread's. */
    enum fetch_state state;
    dtf_error failure;
    char *data;
    uint64_t size, asked, position;
    uint64_t ticket;
    bool wants_receipt;
    struct lane *lane;
    unsigned chunks; /* Asked for, and not yet answered. */
};

static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "out of memory"};
static const dtf_error cancelled = {DTF_CANCELLED, "cancelled"};

static struct lane *lane_to(dtf_node *node, const char *address)
{
    struct table *lanes = &node->fallback->lanes;
    uint64_t hash = hash_bytes(0, bytes_of(address));
    for (struct table_entry *link = table_first(lanes, hash); link; link = table_next(lanes, link)) {
        struct lane *lane = CONTAINER_OF(link, struct lane, link);
        if (strcmp(lane->address, address) == 0)
            return lane;
    }
    size_t size = strlen(address) + 1;
    struct client_target target = {.address = address,
                                   .method = METHOD_READ_CHUNKS,
                                   .wait_for_peer = call_waits(node, true),
                                   .background = true};
    struct lane *lane = calloc(1, sizeof *lane + size);
    if (!lane || !(lane->stream = stream_create(node->client, &target))) {
        free(lane);
        return NULL;
    }
    memcpy(lane->address, address, size);
    lane->link.hash = hash;
    table_append(lanes, &lane->link);
    return lane;
}

void lanes_free(struct table *lanes)
{
    size_t cursor = 0;
    for (struct table_entry *link; (link = table_any(lanes, &cursor));) {
        struct lane *lane = CONTAINER_OF(link, struct lane, link);
        table_remove(lanes, link);
        stream_destroy(lane->stream);
        free(lane);
    }
    table_free(lanes);
}

static void fail(struct fetch *fetch, const dtf_error *cause)
{
    error_copy(&fetch->failure, cause);
    fetch->state = FETCH_FAILED;
    client_call_cancel(fetch->call);
}

/* From here on the sender counts the tensor as taken, so a cancel or a timeout would lose it. */
static dtf_code send_receipt(struct fetch *fetch, dtf_error *error)
{
    struct receive *receive = fetch->receive;
    pthread_mutex_lock(&receive->node->lock);
    bool abandoned = receive->abandoned != DTF_OK;
    receive->interrupt = NULL;
    pthread_mutex_unlock(&receive->node->lock);
    if (abandoned)
        return error_copy(error, &cancelled);
    void *nothing;
    grpc_byte_buffer *receipt = message_create(0, &nothing);
    if (!receipt)
        return error_copy(error, &no_memory);
    client_call_write_last(fetch->call, receipt);
    return DTF_OK;
}

static void on_chunk(void *context, const dtf_error *error, grpc_byte_buffer *reply);

static dtf_code ask_for_chunks(struct fetch *fetch, dtf_error *error)
{
    while (fetch->asked < fetch->size && fetch->chunks < CHUNK_WINDOW) {
        Dtf__ChunkRequest request = DTF__CHUNK_REQUEST__INIT;
        request.ticket = fetch->ticket;
        request.offset = fetch->asked;
        request.size = MIN(fetch->size - fetch->asked, CHUNK_SIZE);
        dtf_code code = stream_send(fetch->lane->stream, &request.base, on_chunk, fetch, error);
        if (code != DTF_OK)
            return code;
        fetch->asked += request.size;
        fetch->chunks++;
    }
    return DTF_OK;
}

/* After `size` more bytes have arrived. */
static dtf_code advance(struct fetch *fetch, size_t size, dtf_error *error)
{
    fetch->position += size;
    bool whole = fetch->position == fetch->size;
    route_count_grpc(fetch->receive->peer->route, false, size, whole);
    if (!whole)
        return fetch->lane ? ask_for_chunks(fetch, error) : DTF_OK;
    fetch->state = FETCH_WHOLE;
    if (fetch->wants_receipt)
        return send_receipt(fetch, error);
    /* A published tensor leaves nothing to settle, so the status is not worth a round trip. */
    if (fetch->lane)
        client_call_cancel(fetch->call);
    return DTF_OK;
}

static dtf_code take_bytes(struct fetch *fetch, grpc_byte_buffer *message, dtf_error *error)
{
    uint64_t expected = MIN(fetch->size - fetch->position, CHUNK_SIZE);
    size_t size;
    if (!message_copy(message, fetch->data + fetch->position, (size_t)expected, &size) || size != expected)
        return error_set(error, DTF_INTERNAL, "the reply's bytes don't match its header");
    return advance(fetch, size, error);
}

static void on_chunk(void *context, const dtf_error *error, grpc_byte_buffer *reply)
{
    struct fetch *fetch = context;
    dtf_error failure;
    fetch->chunks--;
    if (fetch->state != FETCH_READING) {
        if (fetch->state == FETCH_OVER && fetch->chunks == 0)
            free(fetch);
    } else if (error) {
        fail(fetch, error);
    } else if (grpc_byte_buffer_length(reply) == 0) {
        fetch->state = FETCH_REFUSED;
        client_call_write_last(fetch->call, NULL);
    } else if (take_bytes(fetch, reply, &failure) != DTF_OK) {
        fail(fetch, &failure);
    }
}

static dtf_code take_header(struct fetch *fetch, grpc_byte_buffer *message, dtf_error *error)
{
    Dtf__FetchHeader *header = message_unpack(&dtf__fetch_header__descriptor, message);
    if (!header)
        return error_set(error, DTF_INTERNAL, "the reply is not a dtf.FetchHeader");
    void *data = NULL;
    dtf_bytes metadata = {header->metadata.data, header->metadata.len};
    dtf_code code = receive_destination(fetch->receive, metadata, header->size, &data, error);
    fetch->state = FETCH_READING;
    fetch->data = data;
    fetch->size = header->size;
    fetch->ticket = header->ticket;
    fetch->wants_receipt = header->wants_receipt;
    message_free(header);
    if (code != DTF_OK)
        return code;
    if (fetch->ticket != 0) {
        if (!(fetch->lane = lane_to(fetch->receive->node, fetch->receive->peer->address.text)))
            return error_copy(error, &no_memory);
        fetch->lane->readers++;
    }
    return advance(fetch, 0, error);
}

static void on_message(void *context, struct client_call *call, grpc_byte_buffer *message)
{
    struct fetch *fetch = context;
    dtf_error error;
    dtf_code code;
    if (fetch->state == FETCH_WAITING)
        code = take_header(fetch, message, &error);
    else if (fetch->state == FETCH_READING && !fetch->lane)
        code = take_bytes(fetch, message, &error);
    else
        code = error_set(&error, DTF_INTERNAL, "the reply has more bytes than its header said");
    if (code == DTF_OK)
        client_call_read(call);
    else
        fail(fetch, &error);
}

static void on_sent(void *context, struct client_call *call)
{
    (void)call;
    struct receive *receive = ((struct fetch *)context)->receive;
    pthread_mutex_lock(&receive->node->lock);
    receive->reached_peer = true;
    pthread_mutex_unlock(&receive->node->lock);
}

static void complete(struct fetch *fetch, const dtf_error *error)
{
    /* Chunks that nobody wants would otherwise wait for a dead peer to come back. */
    if (fetch->lane && --fetch->lane->readers == 0 && fetch->chunks > 0)
        stream_cancel(fetch->lane->stream);
    fetch->state = FETCH_OVER;
    receive_complete(fetch->receive, error);
    if (fetch->chunks == 0)
        free(fetch);
}

static void complete_unstarted(struct job *job)
{
    struct fetch *fetch = CONTAINER_OF(job, struct fetch, job);
    complete(fetch, &fetch->failure);
}

static void interrupt_call(struct receive *receive)
{
    client_call_cancel(((struct fetch *)receive->over_grpc)->call);
}

static void interrupt_backoff(struct receive *receive)
{
    struct fetch *fetch = receive->over_grpc;
    scheduler_disarm(receive->node->scheduler, &fetch->backoff);
    fetch->failure = cancelled;
    scheduler_post(receive->node->scheduler, &fetch->job, complete_unstarted);
}

static void on_closed(void *context, const dtf_error *error);

/* With the lock held. */
static dtf_code attempt(struct fetch *fetch, dtf_error *error)
{
    static const struct client_events events = {on_message, on_sent, on_closed};
    struct receive *receive = fetch->receive;
    Dtf__FetchRequest request = DTF__FETCH_REQUEST__INIT;
    request.task = message_text(receive->node->name);
    request.key = message_bytes(receive->key.data, receive->key.size);
    struct client_target target = {.address = receive->peer->address.text,
                                   .task = receive->peer->is_task ? receive->peer->task.data : NULL,
                                   .method = METHOD_FETCH,
                                   .wait_for_peer = call_waits(receive->node, receive->wait_for_peer)};
    dtf_code code =
        client_stream(receive->node->client, &target, &request.base, &events, fetch, &fetch->call, error);
    receive->interrupt = code == DTF_OK ? interrupt_call : NULL;
    return code;
}

static void on_backed_off(struct timer *timer)
{
    struct fetch *fetch = CONTAINER_OF(timer, struct fetch, backoff);
    fetch->retries++;
    if (attempt(fetch, &fetch->failure) != DTF_OK)
        scheduler_post(fetch->receive->node->scheduler, &fetch->job, complete_unstarted);
}

/* With the lock held, for a fetch that got no header. It sent no receipt either, so it consumed nothing. True
 * if the receive goes on. */
static bool try_again(struct fetch *fetch, const dtf_error *error)
{
    struct receive *receive = fetch->receive;
    uint64_t at;
    if (!call_retry_at(receive->node, error->code, fetch->retries, &at) ||
        !scheduler_arm(receive->node->scheduler, &fetch->backoff, at, on_backed_off))
        return false;
    receive->reached_peer = false;
    receive->interrupt = interrupt_backoff;
    return true;
}

/* How the fetch ends, given the status of its call. */
static const dtf_error *outcome(const struct fetch *fetch, const dtf_error *status, bool abandoned)
{
    static const dtf_error short_reply = {DTF_INTERNAL, "the reply ended before the tensor did"};
    static const dtf_error dropped = {DTF_UNAVAILABLE, "the node dropped the call; it has probably stopped"};
    if (fetch->state == FETCH_WHOLE && (!status || !fetch->wants_receipt))
        return NULL;
    const dtf_error *error = fetch->state == FETCH_FAILED ? &fetch->failure : status;
    if (!error)
        return &short_reply;
    /* A failure that crosses the cancel would have been tried again. */
    uint64_t at;
    if (abandoned && fetch->state == FETCH_WAITING &&
        call_retry_at(fetch->receive->node, error->code, fetch->retries, &at))
        return &cancelled;
    return error->code == DTF_CANCELLED && !abandoned ? &dropped : error;
}

static void on_closed(void *context, const dtf_error *error)
{
    struct fetch *fetch = context;
    struct receive *receive = fetch->receive;
    dtf_node *node = receive->node;
    pthread_mutex_lock(&node->lock);
    receive->interrupt = NULL;
    bool abandoned = receive->abandoned != DTF_OK;
    error = outcome(fetch, error, abandoned);
    bool untouched = fetch->state == FETCH_WAITING && !abandoned;
    bool is_tensorflow = untouched && error->code == DTF_UNIMPLEMENTED && !dtf_error_is_derived(error);
    bool goes_on = is_tensorflow ? unary_fetch(receive, &fetch->failure) == DTF_OK
                                 : untouched && try_again(fetch, error);
    pthread_mutex_unlock(&node->lock);
    if (goes_on && is_tensorflow)
        free(fetch);
    else if (!goes_on)
        complete(fetch, is_tensorflow ? &fetch->failure : error);
}

dtf_code fallback_fetch(struct receive *receive, dtf_error *error)
{
    struct fetch *fetch = calloc(1, sizeof *fetch);
    if (!fetch)
        return error_copy(error, &no_memory);
    fetch->receive = receive;
    receive->over_grpc = fetch;
    dtf_code code = attempt(fetch, error);
    if (code != DTF_OK)
        free(fetch);
    return code;
}
