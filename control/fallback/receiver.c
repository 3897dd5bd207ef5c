/* The receiver's end of /dtf.Node/Fetch, which node.proto describes. */
#include "base/error.h"
#include "control/fallback/fallback.h"
#include "control/rpc/client.h"
#include "control/rpc/message.h"
#include "control/transfer/receive.h"
#include "node.pb-c.h"

#include <stdlib.h>

static dtf_code take_header(struct receive *receive, grpc_byte_buffer *message, dtf_error *error)
{
    Dtf__FetchHeader *header = message_unpack(&dtf__fetch_header__descriptor, message);
    if (!header)
        return error_set(error, DTF_INTERNAL, "the reply is not a dtf.FetchHeader");
    void *data = NULL;
    dtf_bytes metadata = {header->metadata.data, header->metadata.len};
    dtf_code code = receive_destination(receive, metadata, header->size, &data, error);
    receive->streamed.data = data;
    receive->streamed.size = header->size;
    receive->streamed.wants_receipt = header->wants_receipt;
    receive->streamed.has_header = true;
    message_free(header);
    return code;
}

static dtf_code take_chunk(struct receive *receive, grpc_byte_buffer *message, size_t *size, dtf_error *error)
{
    size_t room = (size_t)(receive->streamed.size - receive->streamed.position);
    if (room == 0 || !message_copy(message, receive->streamed.data + receive->streamed.position, room, size))
        return error_set(error, DTF_INTERNAL, "the reply has more bytes than its header said");
    receive->streamed.position += *size;
    return DTF_OK;
}

/* From here on the sender counts the tensor as taken, so a cancel or a timeout would lose it. */
static dtf_code send_receipt(struct receive *receive, struct client_call *call, dtf_error *error)
{
    pthread_mutex_lock(&receive->node->lock);
    bool abandoned = receive->abandoned != DTF_OK;
    receive->interrupt = NULL;
    pthread_mutex_unlock(&receive->node->lock);
    if (abandoned)
        return error_set(error, DTF_CANCELLED, "cancelled");
    void *nothing;
    grpc_byte_buffer *receipt = message_create(0, &nothing);
    if (!receipt)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    client_call_write_last(call, receipt);
    return DTF_OK;
}

static void on_message(void *context, struct client_call *call, grpc_byte_buffer *message)
{
    struct receive *receive = context;
    dtf_error error;
    size_t size = 0;
    dtf_code code = receive->streamed.has_header ? take_chunk(receive, message, &size, &error)
                                                 : take_header(receive, message, &error);
    if (code == DTF_OK) {
        bool whole = receive->streamed.position == receive->streamed.size;
        route_count_grpc(receive->peer->route, false, size, whole);
        if (whole && receive->streamed.wants_receipt)
            code = send_receipt(receive, call, &error);
    }
    if (code == DTF_OK) {
        client_call_read(call);
        return;
    }
    receive->streamed.has_header = false;
    receive->streamed.failure = malloc(sizeof error);
    if (receive->streamed.failure)
        *receive->streamed.failure = error;
    client_call_cancel(call);
}

static void on_sent(void *context, struct client_call *call)
{
    (void)call;
    struct receive *receive = context;
    pthread_mutex_lock(&receive->node->lock);
    receive->reached_peer = true;
    pthread_mutex_unlock(&receive->node->lock);
}

static void on_closed(void *context, const dtf_error *error)
{
    static const dtf_error short_reply = {DTF_INTERNAL, "the reply ended before the tensor did"};
    static const dtf_error dropped = {DTF_UNAVAILABLE, "the node dropped the call; it has probably stopped"};
    struct receive *receive = context;
    pthread_mutex_lock(&receive->node->lock);
    receive->interrupt = NULL;
    bool abandoned = receive->abandoned != DTF_OK;
    pthread_mutex_unlock(&receive->node->lock);

    dtf_error *failure = receive->streamed.failure;
    if (failure)
        error = failure;
    else if (error && error->code == DTF_CANCELLED && !abandoned)
        error = &dropped;
    else if (!error && (!receive->streamed.has_header || receive->streamed.position < receive->streamed.size))
        error = &short_reply;
    receive_complete(receive, error);
    free(failure);
}

static void interrupt(struct receive *receive)
{
    client_call_cancel(receive->streamed.call);
}

dtf_code fallback_fetch(struct receive *receive, dtf_error *error)
{
    static const struct client_events events = {on_message, on_sent, on_closed};
    Dtf__FetchRequest request = DTF__FETCH_REQUEST__INIT;
    request.task = message_text(receive->node->name);
    request.key = message_bytes(receive->key.data, receive->key.size);
    struct client_target target = {.address = receive->peer->address.text,
                                   .method = METHOD_FETCH,
                                   .wait_for_peer = receive->wait_for_peer};
    memset(&receive->streamed, 0, sizeof receive->streamed);
    dtf_code code = client_stream(receive->node->client, &target, &request.base, &events, receive,
                                  &receive->streamed.call, error);
    if (code == DTF_OK)
        receive->interrupt = interrupt;
    return code;
}
