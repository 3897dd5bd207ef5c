/* By the statistics' counts: a steady-state fetch into registered memory costs one round trip, no gRPC call,
 * no registration and, above the small-tensor limit, no copy. */
#include "tests/control/fixture.h"

#define SMALL_TENSOR_LIMIT 2048
#define WARM_UP 2
#define FETCHES 20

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

int main(int argc, char **argv)
{
    pair_use_transport(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(recv_tensor_costs_one_round_trip_and_nothing_else, pair_setup,
                                        pair_teardown),
        cmocka_unit_test_setup_teardown(recv_buf_costs_one_round_trip_and_nothing_else, pair_setup,
                                        pair_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
