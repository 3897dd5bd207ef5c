/* The rules that all calls share, seen through requests for statistics and through receives. */
#include "base/clock.h"
#include "base/error.h"
#include "control/transfer/grpc/stream.h"
#include "tests/calls/mock.h"
#include "tests/control/team.h"
#include "tests/control/unary.h"

#include <stdio.h>
#include <stdlib.h>

#define METHOD_GET_STATS "/dtf.Node/GetStats"
#define ALWAYS 1000000

enum manner {
    ANSWER,
    GARBLE,
    OVERSIZE,
    HOLD
};

/* The mock fails its first `failures` calls with `code`, and treats the others in its `manner`. */
static atomic_uint served, failures;
static _Atomic dtf_code code;
static _Atomic enum manner manner;

static void script(unsigned count, dtf_code failure, enum manner then)
{
    served = 0;
    failures = count;
    code = failure;
    manner = then;
}

static bool misbehave(struct server_call *call)
{
    dtf_error error = {code, "as scripted: no"};
    if (served++ < failures)
        server_call_finish(call, &error);
    else if (manner == HOLD)
        mock_hold(call);
    else
        return false;
    return true;
}

/* Its first field is a number, where the replies have bytes. */
static void garble(struct server_call *call)
{
    Dtf__ChunkRequest other = DTF__CHUNK_REQUEST__INIT;
    other.ticket = 1;
    server_call_respond(call, &other.base);
}

static char *oversized_text(void)
{
    return memset(calloc(1, RPC_MAX_RECEIVED_MESSAGE + 2), 'x', RPC_MAX_RECEIVED_MESSAGE + 1);
}

static void serve_stats(void *context, struct server_call *call, void *request)
{
    (void)context, (void)request;
    if (misbehave(call))
        return;
    Dtf__GetStatsResponse response = DTF__GET_STATS_RESPONSE__INIT;
    response.json = manner == OVERSIZE ? oversized_text() : strdup("{}");
    if (manner == GARBLE)
        garble(call);
    else
        server_call_respond(call, &response.base);
    free(response.json);
}

static void serve_fetch(void *context, struct server_call *call, void *request)
{
    (void)context, (void)request;
    if (misbehave(call))
        return;
    Dtf__FetchHeader empty = DTF__FETCH_HEADER__INIT;
    if (manner == GARBLE)
        garble(call);
    else
        server_call_respond(call, &empty.base);
}

static dtf_code ask_stats(dtf_node *node, const char *of, uint64_t timeout_ms, dtf_error *error)
{
    char *json = NULL;
    dtf_code result = dtf_stats_json(node, of, timeout_ms, &json, error);
    free(json);
    return result;
}

static dtf_code fetch_nothing(dtf_node *node, const char *from, uint64_t timeout_ms, dtf_error *error)
{
    return dtf_recv_buf(node, FROM(from, .name = "x", .timeout_ms = timeout_ms), NULL, 0, error);
}

static dtf_code (*const callers[])(dtf_node *, const char *, uint64_t, dtf_error *) = {ask_stats,
                                                                                       fetch_nothing};

static dtf_node *caller_of(const struct mock *mock, unsigned retries)
{
    return started(
        node_from(false, "{\"cluster\": {\"ps\": [\"%s\"]}, \"retries\": %u}", mock->address, retries));
}

static void unavailable_and_unknown_are_retried_up_to_the_count(void **state)
{
    dtf_node *node = caller_of(*state, 3);
    for (size_t i = 0; i < 2 * COUNT_OF(callers); i++) {
        dtf_code failure = i % 2 ? DTF_UNKNOWN : DTF_UNAVAILABLE;
        script(3, failure, ANSWER);
        assert_ok(callers[i / 2](node, "ps:0", 0, &error));
        assert_int_equal(served, 4);
        script(4, failure, ANSWER);
        assert_fails(callers[i / 2](node, "ps:0", 0, &error), failure, "ps:0: as scripted: no");
        assert_int_equal(served, 4);
    }
    dtf_node_destroy(node);
}

/* The first 15 pauses, from 1 ms by 1.3, come to 167 ms. A slow machine can only lengthen them. */
static void the_pauses_between_retries_grow(void **state)
{
    dtf_node *node = caller_of(*state, 15);
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        script(15, DTF_UNAVAILABLE, ANSWER);
        uint64_t start = clock_now();
        assert_ok(callers[i](node, "ps:0", 0, &error));
        assert_true(clock_now() - start >= 167 * NS_PER_MS);
    }
    dtf_node_destroy(node);
}

static void other_codes_are_not_retried_and_by_default_none_is(void **state)
{
    struct mock *mock = *state;
    dtf_node *patient = caller_of(mock, 3), *plain = outsider();
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        script(1, DTF_ABORTED, ANSWER);
        assert_fails(callers[i](patient, "ps:0", 0, &error), DTF_ABORTED, "as scripted");
        script(1, DTF_UNAVAILABLE, ANSWER);
        assert_fails(callers[i](plain, mock->address, 0, &error), DTF_UNAVAILABLE, "as scripted");
    }
    dtf_node_destroy(patient);
    dtf_node_destroy(plain);
}

static void a_server_without_fetch_is_asked_as_tensorflow(void **state)
{
    dtf_node *node = caller_of(*state, 0);
    script(1, DTF_UNIMPLEMENTED, ANSWER);
    assert_fails(fetch_nothing(node, "ps:0", 0, &error), DTF_UNIMPLEMENTED, "/tensorflow.WorkerService/");
    dtf_node_destroy(node);
}

static void a_reply_that_does_not_parse_is_internal(void **state)
{
    dtf_node *node = caller_of(*state, 0);
    script(0, DTF_OK, GARBLE);
    assert_fails(ask_stats(node, "ps:0", 0, &error), DTF_INTERNAL,
                 "get the statistics of ps:0: the reply is not a");
    assert_fails(fetch_nothing(node, "ps:0", 0, &error), DTF_INTERNAL, "from ps:0: the reply is not a");
    dtf_node_destroy(node);
}

static void a_call_ends_at_its_deadline(void **state)
{
    dtf_node *node = caller_of(*state, 0);
    script(0, DTF_OK, HOLD);
    assert_fails(ask_stats(node, "ps:0", 30, &error), DTF_DEADLINE_EXCEEDED, "no answer from 127.0.0.1");
    dtf_node_destroy(node);
}

struct asker {
    pthread_t thread;
    dtf_node *node;
    const char *of;
    dtf_error error;
    dtf_code code;
};

static void *run_asker(void *argument)
{
    struct asker *asker = argument;
    asker->code = ask_stats(asker->node, asker->of, PATIENCE_MS, &asker->error);
    return NULL;
}

static void start_asking(struct asker *asker, dtf_node *node, const char *of)
{
    *asker = (struct asker){.node = node, .of = of};
    assert_int_equal(pthread_create(&asker->thread, NULL, run_asker, asker), 0);
}

static dtf_code finish_asking(struct asker *asker, dtf_error *error)
{
    pthread_join(asker->thread, NULL);
    *error = asker->error;
    return asker->code;
}

/* Aims at the pause after the twelfth try, which is 18 ms long. A miss must give the same result. */
#define INTO_THE_PAUSE_MS 5

static void stopping_ends_calls_in_flight_and_between_retries(void **state)
{
    for (unsigned retrying = 0; retrying < 2; retrying++) {
        dtf_node *node = caller_of(*state, 100);
        struct asker asker;
        script(retrying * ALWAYS, DTF_UNKNOWN, HOLD);
        start_asking(&asker, node, "ps:0");
        await_count(&served, retrying ? 12 : 1);
        sleep_ms(INTO_THE_PAUSE_MS);
        dtf_node_stop(node);
        assert_fails(finish_asking(&asker, &error), DTF_CANCELLED, "this node has stopped");
        assert_fails(ask_stats(node, "ps:0", 0, &error), DTF_FAILED_PRECONDITION, "this node has stopped");
        dtf_node_destroy(node);
    }
}

static void a_receive_can_be_cancelled_or_time_out_between_retries(void **state)
{
    dtf_node *node = caller_of(*state, 100);
    struct outcome got = {0};
    script(ALWAYS, DTF_UNAVAILABLE, ANSWER);
    assert_ok(
        dtf_recv_buf_async(node, FROM("ps:0", .name = "x"), NULL, 0, on_done, &got, &got.operation, &error));
    await_count(&served, 12);
    sleep_ms(INTO_THE_PAUSE_MS);
    dtf_cancel(node, got.operation);
    assert_fails(await(&got, &error), DTF_CANCELLED, "cancelled");
    assert_fails(fetch_nothing(node, "ps:0", 30, &error), DTF_DEADLINE_EXCEEDED, "within 30 ms");
    dtf_node_destroy(node);
}

static void an_update_refuses_args_whose_timeout_it_could_not_read(void **state)
{
    dtf_node *node = caller_of(*state, 0);
    dtf_config *empty = NULL;
    assert_ok(dtf_config_parse("{}", 2, &empty, &error));
    assert_fails(dtf_node_update_cluster(node, empty, &(dtf_update_args){.timeout_ms = 1}, &error),
                 DTF_INVALID_ARGUMENT, "struct_size");
    dtf_config_free(empty);
    dtf_node_destroy(node);
}

static void a_call_fails_when_its_task_leaves_the_cluster(void **state)
{
    static const char *const spellings[] = {"ps:0", "ps:00", " ps:0"};
    dtf_node *node = caller_of(*state, 100);
    struct asker askers[COUNT_OF(spellings)];
    script(0, DTF_OK, HOLD);
    for (size_t i = 0; i < COUNT_OF(askers); i++)
        start_asking(&askers[i], node, spellings[i]);
    await_count(&served, COUNT_OF(askers));
    dtf_config *empty = NULL;
    assert_ok(dtf_config_parse("{}", 2, &empty, &error));
    assert_ok(dtf_node_update_cluster(node, empty, NULL, &error));
    for (size_t i = 0; i < COUNT_OF(askers); i++)
        assert_fails(finish_asking(&askers[i], &error), DTF_UNAVAILABLE, "ps:0 has left the cluster");
    assert_int_equal(served, COUNT_OF(askers));
    dtf_config_free(empty);
    dtf_node_destroy(node);
}

static void on_response(void *outcome, const dtf_error *error, void *response)
{
    (void)response;
    on_done(outcome, error);
}

static void an_oversized_message_is_refused_and_the_node_serves_on(void **state)
{
    struct mock *mock = *state;
    dtf_node *node = team_node(1, 0, NULL);
    script(0, DTF_OK, OVERSIZE);
    assert_fails(ask_stats(node, mock->address, 0, &error), DTF_RESOURCE_EXHAUSTED, "larger than max");
    script(0, DTF_OK, ANSWER);
    assert_ok(ask_stats(node, mock->address, 0, &error));

    Dtf__GetStatsResponse large = DTF__GET_STATS_RESPONSE__INIT, small = large;
    large.json = oversized_text();
    struct client_target target = {.address = team_address(0), .method = METHOD_GET_STATS};
    struct outcome refused = {0}, answered = {0};
    assert_ok(client_unary(mock->client, &target, &large.base, large.base.descriptor, on_response, &refused,
                           &error));
    assert_fails(await(&refused, &error), DTF_RESOURCE_EXHAUSTED, "larger than max");
    assert_ok(client_unary(mock->client, &target, &small.base, small.base.descriptor, on_response, &answered,
                           &error));
    assert_ok(await(&answered, &error));
    free(large.json);
    dtf_node_destroy(node);
}

/* Only while no node runs, for gRPC's threads read the environment. */
static dtf_node *node_with_fail_fast(const char *value)
{
    setenv("GRPC_FAIL_FAST", value, 1);
    return team_node(2, 0, NULL);
}

static void grpc_fail_fast_false_makes_every_call_wait(void **state)
{
    (void)state;
    dtf_node *node = node_with_fail_fast("False");
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        assert_fails(callers[i](node, "worker:1", 50, &error), DTF_DEADLINE_EXCEEDED, "within");
    struct asker asker;
    start_asking(&asker, node, "worker:1");
    dtf_node *late = team_node(2, 1, NULL);
    assert_ok(finish_asking(&asker, &error));
    dtf_node_destroy(node);
    dtf_node_destroy(late);
}

static void grpc_fail_fast_true_makes_no_call_wait(void **state)
{
    (void)state;
    dtf_node *node = node_with_fail_fast("TRUE");
    assert_fails(dtf_recv_buf(node,
                              FROM("worker:1", .name = "x", .wait_for_peer = true, .timeout_ms = PATIENCE_MS),
                              NULL, 0, &error),
                 DTF_UNAVAILABLE, "can't connect");
    dtf_node_destroy(node);
}

static void grpc_fail_fast_use_caller_leaves_the_choice(void **state)
{
    (void)state;
    dtf_node *node = node_with_fail_fast("Use_Caller");
    for (size_t i = 0; i < COUNT_OF(callers); i++)
        assert_fails(callers[i](node, "worker:1", 0, &error), DTF_UNAVAILABLE, "can't connect");
    assert_fails(dtf_recv_buf(node, FROM("worker:1", .name = "x", .wait_for_peer = true, .timeout_ms = 50),
                              NULL, 0, &error),
                 DTF_DEADLINE_EXCEEDED, "no node answered");
    dtf_node_destroy(node);
}

static void any_other_grpc_fail_fast_is_refused(void **state)
{
    (void)state;
    setenv("GRPC_FAIL_FAST", "maybe", 1);
    dtf_config *config = team_config(1, 0, NULL);
    dtf_node *node = NULL;
    assert_fails(dtf_node_create(config, &node, &error), DTF_INVALID_ARGUMENT, "GRPC_FAIL_FAST is \"maybe\"");
    dtf_config_free(config);
}

static int start_mock(void **state)
{
    static const struct server_method methods[] = {
        {.name = METHOD_GET_STATS, .request_type = &dtf__get_stats_request__descriptor, .serve = serve_stats},
        {.name = METHOD_FETCH, .request_type = &dtf__fetch_request__descriptor, .serve = serve_fetch},
        {0}};
    *state = mock_start(methods);
    return 0;
}

static int stop_mock(void **state)
{
    mock_destroy(*state);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_mock, stop_mock)

int main(void)
{
    unsetenv("GRPC_FAIL_FAST");
    const struct CMUnitTest tests[] = {
        TEST(unavailable_and_unknown_are_retried_up_to_the_count),
        TEST(the_pauses_between_retries_grow),
        TEST(other_codes_are_not_retried_and_by_default_none_is),
        TEST(a_server_without_fetch_is_asked_as_tensorflow),
        TEST(a_reply_that_does_not_parse_is_internal),
        TEST(a_call_ends_at_its_deadline),
        TEST(stopping_ends_calls_in_flight_and_between_retries),
        TEST(a_receive_can_be_cancelled_or_time_out_between_retries),
        TEST(a_call_fails_when_its_task_leaves_the_cluster),
        TEST(an_update_refuses_args_whose_timeout_it_could_not_read),
        TEST(an_oversized_message_is_refused_and_the_node_serves_on),
        cmocka_unit_test(grpc_fail_fast_false_makes_every_call_wait),
        cmocka_unit_test(grpc_fail_fast_true_makes_no_call_wait),
        cmocka_unit_test(grpc_fail_fast_use_caller_leaves_the_choice),
        cmocka_unit_test(any_other_grpc_fail_fast_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
