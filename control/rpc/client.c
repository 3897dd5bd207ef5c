#include "control/rpc/client.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "control/rpc/credentials.h"
#include "control/rpc/lookout.h"
#include "control/rpc/message.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define TARGET_SCHEME "dns:///"
#define CONNECT_GRACE_NS (500 * NS_PER_MS)
#define CONNECT_POLL_NS 250000

struct channel {
    UT_hash_handle hh;
    grpc_channel *grpc;
    size_t references; /* Its calls, and the table while it is the current one for its address. */
    char target[];
};

struct client {
    struct rpc *rpc;
    const struct credentials *credentials;
    pthread_mutex_t lock;
    pthread_cond_t idle;
    bool stopped;
    struct channel *channels;
    LIST_HEAD(, client_call) calls;
    atomic_uint_fast64_t call_count;
};

struct client_call {
    LIST_ENTRY(client_call) link;
    struct client *client;
    struct channel *channel;
    grpc_call *grpc;
    struct rpc_queue *seat;
    const struct client_events *events;
    void *context;
    atomic_uint batches; /* Outstanding. */
    atomic_bool idle, forgotten;
    struct rpc_tag sent_tag, read_tag, last_tag, status_tag;
    grpc_byte_buffer *request, *incoming, *last;
    bool request_sent, wants_last_write; /* These and what follows are the RPC thread's. */
    bool has_message, server_is_stranger;
    struct lookout *lookout;
    grpc_metadata_array headers, trailers;
    grpc_status_code status;
    grpc_slice details;
};

struct client *client_create(struct rpc *rpc, const struct credentials *credentials)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    client->rpc = rpc;
    client->credentials = credentials;
    pthread_mutex_init(&client->lock, NULL);
    pthread_cond_init(&client->idle, NULL);
    return client;
}

static void channel_release(struct channel *channel)
{
    if (--channel->references > 0)
        return;
    grpc_channel_destroy(channel->grpc);
    free(channel);
}

static void channel_retire(struct client *client, struct channel *channel)
{
    HASH_DEL(client->channels, channel);
    channel_release(channel);
}

static struct channel *channel_open(struct client *client, const char *address)
{
    size_t size = sizeof TARGET_SCHEME + strlen(address);
    struct channel *channel = calloc(1, sizeof *channel + size);
    if (!channel)
        return NULL;
    snprintf(channel->target, size, TARGET_SCHEME "%s", address);
    HASH_ADD_KEYPTR(hh, client->channels, channel->target + strlen(TARGET_SCHEME), strlen(address), channel);
    if (!channel->hh.tbl) {
        free(channel);
        return NULL;
    }
    grpc_channel_args args = rpc_channel_args(RPC_CLIENT);
    channel->grpc = credentials_open_channel(client->credentials, channel->target, &args);
    channel->references = 1;
    return channel;
}

static struct channel *channel_for(struct client *client, const struct client_target *target)
{
    struct channel *channel;
    HASH_FIND_STR(client->channels, target->address, channel);
    /* A channel that is backing off fails a call without trying, though the peer may be up by now. */
    if (channel && !target->wait_for_peer &&
        grpc_channel_check_connectivity_state(channel->grpc, 0) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
        channel_retire(client, channel);
        channel = NULL;
    }
    return channel ? channel : channel_open(client, target->address);
}

/* gRPC does not abort a connection that is waiting for the peer's first frame, nor all of a name's lookup.
 * They end only while some thread polls, and the RPC thread is about to go. */
static void let_connect(const struct channel *channel, uint64_t until)
{
    while (grpc_channel_check_connectivity_state(channel->grpc, 0) == GRPC_CHANNEL_CONNECTING &&
           clock_now() < until)
        nanosleep(&(struct timespec){.tv_nsec = CONNECT_POLL_NS}, NULL);
}

void client_stop(struct client *client)
{
    pthread_mutex_lock(&client->lock);
    client->stopped = true;
    struct client_call *call;
    LIST_FOREACH(call, &client->calls, link)
        grpc_call_cancel(call->grpc, NULL);
    while (!LIST_EMPTY(&client->calls))
        pthread_cond_wait(&client->idle, &client->lock);
    struct channel *channel = client->channels;
    HASH_CLEAR(hh, client->channels);
    pthread_mutex_unlock(&client->lock);
    uint64_t until = clock_now() + CONNECT_GRACE_NS;
    while (channel) {
        struct channel *next = channel->hh.next;
        let_connect(channel, until);
        channel_release(channel);
        channel = next;
    }
}

void client_destroy(struct client *client)
{
    pthread_cond_destroy(&client->idle);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

void client_forget(struct client *client, const char *address)
{
    pthread_mutex_lock(&client->lock);
    struct channel *channel;
    HASH_FIND_STR(client->channels, address, channel);
    if (channel)
        channel_retire(client, channel);
    struct client_call *call;
    LIST_FOREACH(call, &client->calls, link) {
        if (strcmp(call->channel->target + strlen(TARGET_SCHEME), address) != 0)
            continue;
        call->forgotten = true;
        if (call->idle)
            grpc_call_cancel(call->grpc, NULL);
    }
    pthread_mutex_unlock(&client->lock);
}

uint64_t client_call_count(struct client *client)
{
    return atomic_load_explicit(&client->call_count, memory_order_relaxed);
}

static bool node_wrote_status(const struct client_call *call)
{
    return rpc_header(&call->trailers, RPC_OWN_STATUS_KEY).data != NULL;
}

/* Recent releases of gRPC wrap the cause of a failure that they detect themselves. */
static void read_status(const struct client_call *call, dtf_error *error)
{
    static const char wrapper[] = "Stream removed (";
    const size_t wrapper_size = sizeof wrapper - 1;
    const char *text = (const char *)GRPC_SLICE_START_PTR(call->details);
    size_t size = GRPC_SLICE_LENGTH(call->details);
    if (size > wrapper_size && memcmp(text, wrapper, wrapper_size) == 0 && text[size - 1] == ')' &&
        !node_wrote_status(call)) {
        text += wrapper_size;
        size -= wrapper_size + 1;
    }
    dtf_code code = (unsigned)call->status <= DTF_UNAUTHENTICATED ? (dtf_code)call->status : DTF_UNKNOWN;
    error_format(error, code, "%.*s", (int)MIN(size, DTF_ERROR_MESSAGE_SIZE), text);
}

/* gRPC's text for a broken connection is a chain of its internals, which ends with the cause. */
static void describe_failure(const struct client_call *call, dtf_error *error)
{
    read_status(call, error);
    dtf_code code = error->code;
    const char *address = call->channel->target + strlen(TARGET_SCHEME);
    if (credentials_explain(call->client->credentials, address, error) || code != DTF_UNAVAILABLE ||
        node_wrote_status(call))
        return;
    const char *last_part = strrchr(error->message, ':');
    const char *cause = last_part && last_part[1] == ' ' ? last_part + 2 : error->message;
    if (strstr(error->message, "DNS resolution failed"))
        error_format(error, code, "the host of %s can't be resolved (%s); check the address", address, cause);
    else if (strstr(error->message, "keepalive") || strstr(error->message, "ping timeout"))
        error_format(error, code, "%s has been silent for %d s; it is frozen, or the network is down",
                     address, (RPC_KEEPALIVE_MS + RPC_KEEPALIVE_TIMEOUT_MS) / 1000);
    else if (strstr(error->message, "failed to connect"))
        error_format(error, code, "can't connect to %s (%s); check that the node is running there", address,
                     cause);
    else
        error_format(error, code, "lost the connection to %s (%s); the node has stopped or died", address,
                     cause);
}

static dtf_code check_server(const struct client_call *call, dtf_error *error)
{
    return credentials_check_proof(call->client->credentials, TOKEN_SERVER, call->grpc, &call->headers,
                                   error);
}

/* False if the call succeeded. */
static bool has_failed(const struct client_call *call, dtf_error *error)
{
    if (call->server_is_stranger || (call->status == GRPC_STATUS_OK && !call->has_message))
        return check_server(call, error) != DTF_OK;
    if (call->status != GRPC_STATUS_OK)
        describe_failure(call, error);
    return call->status != GRPC_STATUS_OK;
}

static void close_call(struct client_call *call)
{
    dtf_error error;
    call->events->on_closed(call->context, has_failed(call, &error) ? &error : NULL);

    grpc_slice_unref(call->details);
    grpc_metadata_array_destroy(&call->headers);
    grpc_metadata_array_destroy(&call->trailers);
    struct client *client = call->client;
    pthread_mutex_lock(&client->lock);
    grpc_call_unref(call->grpc);
    rpc_seat_return(call->seat);
    channel_release(call->channel);
    LIST_REMOVE(call, link);
    if (LIST_EMPTY(&client->calls))
        pthread_cond_broadcast(&client->idle);
    pthread_mutex_unlock(&client->lock);
    free(call);
}

static void end_batch(struct client_call *call)
{
    if (--call->batches == 0)
        close_call(call);
}

static void on_last_sent(struct rpc_tag *tag, bool ok)
{
    (void)ok;
    struct client_call *call = CONTAINER_OF(tag, struct client_call, last_tag);
    grpc_byte_buffer_destroy(call->last);
    end_batch(call);
}

static void start_last_write(struct client_call *call)
{
    grpc_op ops[] = {{.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
                     {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->last}};
    call->batches++;
    grpc_call_start_batch(call->grpc, ops, call->last ? 2 : 1, rpc_tag(&call->last_tag, on_last_sent), NULL);
}

static void on_request_sent(struct rpc_tag *tag, bool ok)
{
    struct client_call *call = CONTAINER_OF(tag, struct client_call, sent_tag);
    grpc_byte_buffer_destroy(call->request);
    call->request_sent = true;
    if (ok && call->events->on_sent)
        call->events->on_sent(call->context, call);
    if (call->wants_last_write)
        start_last_write(call);
    end_batch(call);
}

static void on_read(struct rpc_tag *tag, bool ok)
{
    struct client_call *call = CONTAINER_OF(tag, struct client_call, read_tag);
    grpc_byte_buffer *message = call->incoming;
    call->incoming = NULL;
    if (ok && message && !call->has_message) {
        call->has_message = true;
        call->server_is_stranger = check_server(call, NULL) != DTF_OK;
    }
    if (call->server_is_stranger)
        client_call_cancel(call);
    else if (ok && message)
        call->events->on_message(call->context, call, message);
    grpc_byte_buffer_destroy(message);
    end_batch(call);
}

static void on_status(struct rpc_tag *tag, bool ok)
{
    (void)ok;
    struct client_call *call = CONTAINER_OF(tag, struct client_call, status_tag);
    if (call->lookout)
        lookout_stop(call->lookout);
    end_batch(call);
}

static void on_lookout_ended(void *context)
{
    struct client_call *call = context;
    call->lookout = NULL;
    end_batch(call);
}

/* It counts as a batch. */
static void start_lookout(struct client_call *call)
{
    struct lookout_setup setup = {.rpc = call->client->rpc,
                                  .credentials = call->client->credentials,
                                  .target = call->channel->target,
                                  .address = call->channel->target + strlen(TARGET_SCHEME),
                                  .channel = call->channel->grpc,
                                  .call = call->grpc,
                                  .on_ended = on_lookout_ended,
                                  .context = call};
    call->batches++;
    if (!lookout_start(&setup, &call->lookout))
        call->batches--;
}

/* gRPC refuses a batch only for a misuse, such as two reads at once. */
static void start_batches(struct client_call *call, bool wait_for_peer, bool unary)
{
    grpc_op send[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA,
         .flags = GRPC_INITIAL_METADATA_WAIT_FOR_READY_EXPLICITLY_SET |
                  (wait_for_peer ? GRPC_INITIAL_METADATA_WAIT_FOR_READY : 0)},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->request},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
    };
    send[0].data.send_initial_metadata.metadata = credentials_proof(call->client->credentials, TOKEN_CALLER);
    send[0].data.send_initial_metadata.count = send[0].data.send_initial_metadata.metadata != NULL;
    grpc_op read[] = {
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data.recv_initial_metadata.recv_initial_metadata = &call->headers},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->incoming},
    };
    grpc_op status = {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                      .data.recv_status_on_client = {&call->trailers, &call->status, &call->details, NULL}};
    call->batches = 3;
    if (wait_for_peer)
        start_lookout(call);
    grpc_call_start_batch(call->grpc, send, COUNT_OF(send) - (unary ? 0 : 1),
                          rpc_tag(&call->sent_tag, on_request_sent), NULL);
    grpc_call_start_batch(call->grpc, read, COUNT_OF(read), rpc_tag(&call->read_tag, on_read), NULL);
    grpc_call_start_batch(call->grpc, &status, 1, rpc_tag(&call->status_tag, on_status), NULL);
}

static gpr_timespec grpc_deadline(uint64_t deadline_ns)
{
    if (deadline_ns == 0)
        return gpr_inf_future(GPR_CLOCK_MONOTONIC);
    uint64_t now = clock_now();
    uint64_t left = MIN(deadline_ns - MIN(deadline_ns, now), (uint64_t)INT64_MAX);
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_nanos((int64_t)left, GPR_TIMESPAN));
}

/* Takes the request, which is NULL if memory ran out. */
static dtf_code start_call(struct client *client, const struct client_target *target,
                           grpc_byte_buffer *request, bool unary, const struct client_events *events,
                           void *context, struct client_call **started, dtf_error *error)
{
    dtf_code code = DTF_OK;
    struct client_call *call = calloc(1, sizeof *call);
    pthread_mutex_lock(&client->lock);
    if (client->stopped)
        code = error_set(error, DTF_CANCELLED, "this node has stopped");
    else if (!call || !request || !(call->channel = channel_for(client, target)))
        code = error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    if (code != DTF_OK) {
        pthread_mutex_unlock(&client->lock);
        grpc_byte_buffer_destroy(request);
        free(call);
        return code;
    }
    call->request = request;
    call->client = client;
    call->events = events;
    call->context = context;
    call->channel->references++;
    call->grpc = grpc_channel_create_call(
        call->channel->grpc, NULL, GRPC_PROPAGATE_DEFAULTS, rpc_seat_take(client->rpc, &call->seat),
        grpc_slice_from_static_string(target->method), NULL, grpc_deadline(target->deadline_ns), NULL);
    LIST_INSERT_HEAD(&client->calls, call, link);
    if (!target->uncounted)
        atomic_fetch_add_explicit(&client->call_count, 1, memory_order_relaxed);
    if (started)
        *started = call;
    start_batches(call, target->wait_for_peer, unary);
    pthread_mutex_unlock(&client->lock);
    return DTF_OK;
}

dtf_code client_stream(struct client *client, const struct client_target *target,
                       const ProtobufCMessage *request, const struct client_events *events, void *context,
                       struct client_call **call, dtf_error *error)
{
    return start_call(client, target, message_pack(request), false, events, context, call, error);
}

dtf_code client_send(struct client *client, const struct client_target *target, grpc_byte_buffer *request,
                     const struct client_events *events, void *context, struct client_call **call,
                     dtf_error *error)
{
    return start_call(client, target, grpc_byte_buffer_copy(request), true, events, context, call, error);
}

void client_call_read(struct client_call *call)
{
    grpc_op op = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->incoming};
    call->batches++;
    grpc_call_start_batch(call->grpc, &op, 1, rpc_tag(&call->read_tag, on_read), NULL);
}

void client_call_write_last(struct client_call *call, grpc_byte_buffer *message)
{
    call->last = message;
    call->wants_last_write = true;
    /* Only one write may be outstanding, and the reply's event can overtake the request's. */
    if (call->request_sent)
        start_last_write(call);
}

void client_call_cancel(struct client_call *call)
{
    grpc_call_cancel(call->grpc, NULL);
}

void client_call_write(struct client_call *call, grpc_byte_buffer *message)
{
    /* A call whose last batch has ended is closing. */
    unsigned batches = call->batches;
    while (batches > 0 && !atomic_compare_exchange_weak(&call->batches, &batches, batches + 1))
        continue;
    if (batches == 0) {
        grpc_byte_buffer_destroy(message);
        return;
    }
    call->request = message;
    grpc_op op = {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = message};
    grpc_call_start_batch(call->grpc, &op, 1, rpc_tag(&call->sent_tag, on_request_sent), NULL);
}

void client_call_rest(struct client_call *call)
{
    call->idle = true;
    if (call->forgotten)
        client_call_cancel(call);
}

/* client_forget writes and reads these two in the other order, so one side always sees the other. */
bool client_call_resume(struct client_call *call)
{
    call->idle = false;
    return !call->forgotten;
}
