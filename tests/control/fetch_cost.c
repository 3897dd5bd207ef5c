/* By the statistics' counts: a steady-state fetch into registered memory costs one round trip, no gRPC call,
 * no registration and, above the small-tensor limit, no copy. Small ones share messages, doorbells and
 * completions. */
#include "tests/control/fixture.h"

#define SMALL_TENSOR_LIMIT 2048
#define WARM_UP 2
#define FETCHES 20
#define CROWD 2000

static bool on_a_card;

struct cost {
    int64_t round_trips, bytes, grpc_calls, grpc_bytes, registrations, copied_bytes;
};

static struct cost cost_so_far(const struct pair *pair)
{
    return (struct cost){
        counter(pair->worker, "ps:0", "round_trips"),
        counter(pair->worker, "ps:0", "bytes_received"),
        counter(pair->worker, NULL, "grpc_calls") + counter(pair->ps, NULL, "grpc_calls"),
        counter(pair->worker, "ps:0", "grpc_payload_bytes"),
        counter(pair->worker, NULL, "registrations") + counter(pair->ps, NULL, "registrations"),
        counter(pair->worker, "ps:0", "copied_bytes") + counter(pair->ps, "worker:0", "copied_bytes"),
    };
}

/* RecvBuf with a buffer, else RecvTensor. In odd steps the receive comes first. */
static void fetch(const struct pair *pair, int64_t step, const dtf_tensor *tensor, void *buffer)
{
    struct outcome sent = {0}, got = {0};
    const dtf_send_args *to = TO("worker:0", .step = step, .name = "x");
    const dtf_recv_args *from = FROM("ps:0", .step = step, .name = "x");
    fill(tensor->data, tensor->size, (uint64_t)step);
    if (step % 2 == 0)
        assert_ok(dtf_send_async(pair->ps, to, tensor, on_done, &sent, NULL, &error));
    assert_ok(buffer
                  ? dtf_recv_buf_async(pair->worker, from, buffer, tensor->size, on_done, &got, NULL, &error)
                  : dtf_recv_tensor_async(pair->worker, from, on_tensor, &got, NULL, &error));
    if (step % 2 == 1) {
        /* Gives the request a head start. Asking whether it has arrived would add to the counts. */
        sleep_ms(2);
        assert_ok(dtf_send_async(pair->ps, to, tensor, on_done, &sent, NULL, &error));
    }
    assert_ok(await(&got, &error));
    assert_ok(await(&sent, &error));
    assert_true(memcmp(buffer ? buffer : got.tensor->data, tensor->data, tensor->size) == 0);
    dtf_tensor_free(got.tensor);
}

static void check_costs(const struct pair *pair, bool into_buffer)
{
    static const int64_t lengths[] = {4, SMALL_TENSOR_LIMIT, SMALL_TENSOR_LIMIT + 1, 64 * KIB, 2 * MIB};
    int64_t step = 0;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        void *data = NULL, *buffer = NULL;
        assert_ok(dtf_alloc(pair->ps, (size_t)lengths[i], &data, &error));
        if (into_buffer)
            assert_ok(dtf_alloc(pair->worker, (size_t)lengths[i], &buffer, &error));
        dtf_tensor tensor = byte_tensor(data, &lengths[i]);
        for (int round = 0; round < WARM_UP; round++)
            fetch(pair, step++, &tensor, buffer);
        struct cost before = cost_so_far(pair);
        for (int round = 0; round < FETCHES; round++)
            fetch(pair, step++, &tensor, buffer);
        struct cost after = cost_so_far(pair);

        assert_int_equal(after.bytes - before.bytes, FETCHES * lengths[i]);
        assert_int_equal(after.round_trips - before.round_trips, FETCHES);
        assert_int_equal(after.grpc_calls, before.grpc_calls);
        assert_int_equal(after.grpc_bytes, 0);
        assert_int_equal(after.registrations, before.registrations);
        if (lengths[i] > SMALL_TENSOR_LIMIT)
            assert_int_equal(after.copied_bytes, before.copied_bytes);
        dtf_free(pair->ps, data);
        dtf_free(pair->worker, buffer);
    }
}

static void recv_tensor_costs_one_round_trip_and_nothing_else(void **state)
{
    check_costs(*state, false);
}

static void recv_buf_costs_one_round_trip_and_nothing_else(void **state)
{
    check_costs(*state, true);
}

struct crowd {
    const struct pair *pair;
    uint32_t buffers[CROWD];
    struct outcome opener, got[CROWD];
};

/* The receiver's progress thread is busy in here, so timing doesn't decide what is ready together. */
static void start_crowd(void *context, const dtf_error *error)
{
    struct crowd *crowd = context;
    dtf_error cause;
    for (int i = 0; i < CROWD && !error; i++)
        if (dtf_recv_buf_async(crowd->pair->worker, FROM("ps:0", .step = i, .name = "x"), &crowd->buffers[i],
                               sizeof crowd->buffers[i], on_done, &crowd->got[i], NULL, &cause) != DTF_OK)
            error = &cause;
    on_done(&crowd->opener, error);
}

static int64_t at_both_ends(const struct pair *pair, const char *name)
{
    return counter(pair->worker, NULL, name) + counter(pair->ps, NULL, name);
}

static void small_tensors_share_messages_doorbells_and_completions(void **state)
{
    const struct pair *pair = *state;
    static struct crowd crowd;
    crowd.pair = pair;
    uint32_t value = 7, first;
    int64_t length = sizeof value;
    dtf_tensor tensor = byte_tensor(&value, &length);
    assert_ok(dtf_publish(pair->ps, "x", &tensor, &error));
    assert_ok(dtf_recv_buf_async(pair->worker, FROM("ps:0", .name = "x"), &first, sizeof first, start_crowd,
                                 &crowd, NULL, &error));
    assert_ok(await(&crowd.opener, &error));
    for (int i = 0; i < CROWD; i++) {
        assert_ok(await(&crowd.got[i], &error));
        assert_int_equal(crowd.buffers[i], value);
    }
    assert_ok(dtf_unpublish(pair->ps, "x", &error));
    assert_in_range(counter(pair->worker, "ps:0", "messages_sent") +
                        counter(pair->ps, "worker:0", "messages_sent"),
                    1, CROWD / 10);
    assert_in_range(at_both_ends(pair, "doorbells"), on_a_card ? 1 : 0, CROWD / 10);
    assert_in_range(at_both_ends(pair, "completions"), on_a_card ? 1 : 0, CROWD / 10);
}

int main(int argc, char **argv)
{
    pair_use_transport(argc, argv);
    on_a_card = argc > 1 && strcmp(argv[1], "rdma") == 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(recv_tensor_costs_one_round_trip_and_nothing_else, pair_setup,
                                        pair_teardown),
        cmocka_unit_test_setup_teardown(recv_buf_costs_one_round_trip_and_nothing_else, pair_setup,
                                        pair_teardown),
        cmocka_unit_test_setup_teardown(small_tensors_share_messages_doorbells_and_completions, pair_setup,
                                        pair_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
