/* Large payloads over gRPC: between real nodes, and with a mock at one end. */
#include "control/rpc/stream.h"
#include "control/transfer/grpc/stream.h"
#include "host/tensor_wire.h"
#include "tests/calls/mock.h"
#include "tests/control/unary.h"

#include <stdlib.h>

#define LARGE (3 * CHUNK_SIZE + 1)

static void large_tensors_share_one_stream(void **state)
{
    enum {
        COUNT = 6
    };
    struct pair *pair = *state;
    static const int64_t length = RPC_MAX_RECEIVED_MESSAGE + 1;
    char *data = filled(length + COUNT, 1);
    struct outcome sent[COUNT] = {0}, got[COUNT] = {0};
    for (int64_t step = 0; step < COUNT; step++)
        assert_ok(dtf_recv_tensor_async(pair->worker, FROM("ps:0", .step = step, .name = "x"), on_tensor,
                                        &got[step], NULL, &error));
    /* The first receives still wait while the later ones move, two at a time. */
    for (int64_t first = COUNT - 2; first >= 0; first -= 2) {
        for (int64_t step = first; step < first + 2; step++) {
            dtf_tensor tensor = byte_tensor(data + step, &length);
            assert_ok(dtf_send_async(pair->ps, TO("worker:0", .step = step, .name = "x"), &tensor, on_done,
                                     &sent[step], NULL, &error));
        }
        for (int64_t step = first; step < first + 2; step++) {
            assert_ok(await(&got[step], &error));
            assert_ok(await(&sent[step], &error));
            assert_true(memcmp(got[step].tensor->data, data + step, length) == 0);
            dtf_tensor_free(got[step].tensor);
        }
    }
    assert_int_equal(counter(pair->worker, NULL, "grpc_calls"), COUNT + 1);
    free(data);
}

struct chunk {
    struct outcome outcome;
    size_t size;
};

static void on_chunk(void *context, const dtf_error *error, grpc_byte_buffer *reply)
{
    struct chunk *chunk = context;
    chunk->size = reply ? grpc_byte_buffer_length(reply) : 0;
    on_done(&chunk->outcome, error);
}

static size_t chunk_size(struct stream *stream, uint64_t ticket, uint64_t offset, uint64_t size)
{
    Dtf__ChunkRequest request = DTF__CHUNK_REQUEST__INIT;
    request.ticket = ticket;
    request.offset = offset;
    request.size = size;
    struct chunk chunk = {0};
    assert_ok(stream_send(stream, &request.base, on_chunk, &chunk, &error));
    assert_ok(await(&chunk.outcome, &error));
    return chunk.size;
}

struct raw_fetch {
    struct outcome header, closed;
    uint64_t ticket;
};

static void on_header(void *context, struct client_call *call, grpc_byte_buffer *message)
{
    (void)call;
    struct raw_fetch *fetch = context;
    Dtf__FetchHeader *header = message_unpack(&dtf__fetch_header__descriptor, message);
    fetch->ticket = header->ticket;
    message_free(header);
    on_done(&fetch->header, NULL);
}

static void on_closed(void *context, const dtf_error *error)
{
    on_done(&((struct raw_fetch *)context)->closed, error);
}

static void a_sender_gives_only_the_next_chunk_and_keeps_a_half_read_tensor(void **state)
{
    static const struct client_events events = {.on_message = on_header, .on_closed = on_closed};
    static const int64_t length = LARGE;
    struct pair *pair = *state;
    char *data = filled(LARGE, 1), *buffer = malloc(LARGE);
    dtf_tensor tensor = byte_tensor(data, &length);
    struct outcome sent = {0};
    assert_ok(dtf_send_async(pair->ps, TO("worker:0", .name = "x"), &tensor, on_done, &sent, NULL, &error));

    struct mock *mock = mock_start(NULL);
    char key[DTF_PLUGIN_MAX_KEY];
    struct tensor_key wanted = {.kind = TENSOR_KEY_RECV_BUF, .name = bytes_of("x")};
    Dtf__FetchRequest request = DTF__FETCH_REQUEST__INIT;
    request.task = message_text("worker:0");
    request.key = message_bytes(key, tensor_key_encode(&wanted, key, sizeof key));
    client_introduce(mock->client, TEST_INTRODUCTION);
    struct client_target target = {.address = dtf_node_address(pair->ps), .method = METHOD_FETCH};
    struct raw_fetch fetch = {0};
    struct client_call *call;
    assert_ok(client_stream(mock->client, &target, &request.base, &events, &fetch, &call, &error));
    assert_ok(await(&fetch.header, &error));

    target.method = METHOD_READ_CHUNKS;
    struct stream *stream = stream_create(mock->client, &target);
    assert_int_equal(chunk_size(stream, fetch.ticket + 1, 0, 1), 0);
    assert_int_equal(chunk_size(stream, fetch.ticket, 1, 1), 0);
    assert_int_equal(chunk_size(stream, fetch.ticket, 0, CHUNK_SIZE + 1), 0);
    for (uint64_t offset = 0; offset < LARGE - 1; offset += CHUNK_SIZE)
        assert_int_equal(chunk_size(stream, fetch.ticket, offset, CHUNK_SIZE), CHUNK_SIZE);
    assert_int_equal(chunk_size(stream, fetch.ticket, LARGE - 1, 2), 0);
    mock_destroy(mock);
    stream_destroy(stream);

    assert_ok(dtf_recv_buf(pair->worker, FROM("ps:0", .name = "x"), buffer, LARGE, &error));
    assert_true(memcmp(buffer, data, LARGE) == 0);
    assert_ok(await(&sent, &error));
    free(data);
    free(buffer);
}

/* The mock sender has an empty tensor at step 0, and LARGE bytes of its `payload` at any other. */
enum manner {
    ANSWER,
    HOLD,
    FAIL,
    OVERFILL
};

static _Atomic enum manner manner;
static atomic_uint chunks_asked;
static char payload[LARGE];

static void await_end(void *call, bool ok)
{
    (void)ok;
    server_call_read(call);
}

static void finish(void *call, bool got_message)
{
    (void)got_message;
    server_call_finish(call, NULL);
}

static void serve_fetch(void *context, struct server_call *call, void *message)
{
    static const struct server_events events = {.on_written = await_end, .on_read = finish};
    const Dtf__FetchRequest *request = message;
    (void)context;
    struct tensor_key key = {0};
    tensor_key_decode((dtf_bytes){request->key.data, request->key.len}, &key, NULL);
    Dtf__FetchHeader header = DTF__FETCH_HEADER__INIT;
    header.size = key.step == 0 ? 0 : LARGE;
    header.ticket = (uint64_t)key.step;
    header.wants_receipt = true;
    server_call_watch(call, &events, call);
    server_call_write(call, message_pack(&header.base));
}

static void serve_chunk(void *context, struct server_call *call, void *message)
{
    static const dtf_error failure = {DTF_DATA_LOSS, "as scripted"};
    const Dtf__ChunkRequest *request = message;
    (void)context;
    if (manner == HOLD)
        mock_hold(call);
    else if (manner == FAIL)
        server_call_finish(call, &failure);
    else if (manner == OVERFILL)
        server_call_answer(call, mock_bytes(payload, request->size == 1 ? 2 : request->size));
    else
        server_call_answer(call, mock_bytes(payload + request->offset, request->size));
    chunks_asked++;
}

struct bench {
    struct mock *mock;
    dtf_node *node;
    char *buffer;
};

static dtf_code fetch_large(struct bench *bench, enum manner how, dtf_error *error)
{
    manner = how;
    return dtf_recv_buf(bench->node, FROM(bench->mock->address, .step = 1, .name = "x"), bench->buffer, LARGE,
                        error);
}

static void a_stalled_payload_holds_up_no_small_one_and_can_be_cancelled(void **state)
{
    struct bench *bench = *state;
    struct outcome large = {0};
    manner = HOLD;
    assert_ok(dtf_recv_buf_async(bench->node, FROM(bench->mock->address, .step = 1, .name = "x"),
                                 bench->buffer, LARGE, on_done, &large, &large.operation, &error));
    await_count(&chunks_asked, 1);
    assert_ok(dtf_recv_buf(bench->node, FROM(bench->mock->address, .name = "x"), NULL, 0, &error));
    assert_false(has_ended(&large));
    dtf_cancel(bench->node, large.operation);
    assert_fails(await(&large, &error), DTF_CANCELLED, "cancelled");
    assert_ok(fetch_large(bench, ANSWER, &error));
}

static void a_dead_stream_fails_its_receives_and_the_next_opens_another(void **state)
{
    struct bench *bench = *state;
    assert_fails(fetch_large(bench, FAIL, &error), DTF_DATA_LOSS, "as scripted");
    assert_ok(fetch_large(bench, ANSWER, &error));
    assert_true(memcmp(bench->buffer, payload, LARGE) == 0);
}

static void a_chunk_that_is_too_long_writes_nothing_past_the_buffer(void **state)
{
    struct bench *bench = *state;
    bench->buffer[LARGE] = (char)~payload[1];
    assert_fails(fetch_large(bench, OVERFILL, &error), DTF_INTERNAL, "don't match its header");
    assert_true(bench->buffer[LARGE] == (char)~payload[1]);
}

static int set_up(void **state)
{
    static const struct server_method methods[] = {
        {.name = METHOD_FETCH, .request_type = &dtf__fetch_request__descriptor, .serve = serve_fetch},
        {.name = METHOD_READ_CHUNKS, .request_type = &dtf__chunk_request__descriptor, .serve = serve_chunk},
        {0}};
    static struct bench bench;
    chunks_asked = 0;
    fill(payload, LARGE, 1);
    bench = (struct bench){mock_start(methods), outsider(), malloc(LARGE + 1)};
    *state = &bench;
    return 0;
}

static int tear_down(void **state)
{
    struct bench *bench = *state;
    dtf_node_destroy(bench->node);
    mock_destroy(bench->mock);
    free(bench->buffer);
    return 0;
}

#define WITH_PAIR(name) cmocka_unit_test_setup_teardown(name, pair_setup, pair_teardown)
#define WITH_MOCK(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_PAIR(large_tensors_share_one_stream),
        WITH_PAIR(a_sender_gives_only_the_next_chunk_and_keeps_a_half_read_tensor),
        WITH_MOCK(a_stalled_payload_holds_up_no_small_one_and_can_be_cancelled),
        WITH_MOCK(a_dead_stream_fails_its_receives_and_the_next_opens_another),
        WITH_MOCK(a_chunk_that_is_too_long_writes_nothing_past_the_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
