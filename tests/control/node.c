/* A node's life, its names, and its statistics. */
#include "tests/control/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ADDRESS_SIZE 64

static const int64_t four = 4;

/* c-ares 1.18, gRPC's resolver, leaks a copy of the name "localhost" each time that it looks it up. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizer chose the name.
DTF_EXPORT const char *__lsan_default_suppressions(void)
{
    return "leak:libcares.so";
}

static dtf_node *server_at(const char *address)
{
    dtf_node *node = node_from(
        true, "{\"cluster\": {\"ps\": [\"%s\"]}, \"task\": {\"type\": \"ps\", \"index\": 0}}", address);
    dtf_tensor tensor = byte_tensor("abcd", &four);
    assert_ok(dtf_publish(node, "w", &tensor, &error));
    return node;
}

static void check_receives(dtf_node *node, const char *from)
{
    char buffer[4];
    assert_ok(dtf_recv_buf(node, FROM(from, .name = "w"), buffer, sizeof buffer, &error));
    assert_memory_equal(buffer, "abcd", sizeof buffer);
}

static void free_address(char address[ADDRESS_SIZE])
{
    dtf_node *node = started(server_at("127.0.0.1:0"));
    snprintf(address, ADDRESS_SIZE, "%s", dtf_node_address(node));
    dtf_node_destroy(node);
}

static void start_and_stop_twice_are_harmless_but_stop_is_final(void **state)
{
    (void)state;
    dtf_node *node = server_at("127.0.0.1:0");
    assert_null(dtf_node_address(node));
    started(started(node));
    assert_string_equal(dtf_node_task(node), "ps:0");
    assert_string_not_equal(dtf_node_address(node), "127.0.0.1:0");
    dtf_node_stop(node);
    dtf_node_stop(node);
    assert_fails(dtf_node_start(node, &error), DTF_FAILED_PRECONDITION, "has stopped");
    dtf_node_destroy(node);
}

static void stop_or_join_on_a_new_node_stops_it_at_once(void **state)
{
    (void)state;
    void (*const ends[])(dtf_node *) = {dtf_node_stop, dtf_node_join};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        dtf_node *node = server_at("127.0.0.1:0");
        ends[i](node);
        assert_fails(dtf_node_start(node, &error), DTF_FAILED_PRECONDITION, "has stopped");
        dtf_node_join(node);
        dtf_node_destroy(node);
    }
}

struct joiner {
    dtf_node *node;
    struct outcome joined;
};

static void *join(void *argument)
{
    struct joiner *joiner = argument;
    dtf_node_join(joiner->node);
    on_done(&joiner->joined, NULL);
    return NULL;
}

static void join_waits_for_stop(void **state)
{
    (void)state;
    dtf_node *node = started(server_at("127.0.0.1:0"));
    dtf_node *client = started(node_from(false, "{}"));
    struct joiner joiners[] = {{.node = node}, {.node = node}};
    pthread_t threads[COUNT_OF(joiners)];
    for (size_t i = 0; i < COUNT_OF(joiners); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, join, &joiners[i]), 0);
    /* Shows that neither join returns by itself. */
    sleep_ms(50);
    check_receives(client, dtf_node_address(node));
    assert_false(has_ended(&joiners[0].joined) || has_ended(&joiners[1].joined));
    dtf_node_stop(node);
    for (size_t i = 0; i < COUNT_OF(joiners); i++) {
        assert_ok(await(&joiners[i].joined, &error));
        pthread_join(threads[i], NULL);
    }
    dtf_node_destroy(client);
    dtf_node_destroy(node);
}

static dtf_code create(const char *json, dtf_error *error)
{
    dtf_config *config = NULL;
    dtf_node *node = NULL;
    dtf_code code = dtf_config_parse(json, strlen(json), &config, error);
    if (code == DTF_OK)
        code = dtf_node_create(config, &node, error);
    dtf_node_destroy(node);
    dtf_config_free(config);
    return code;
}

static void a_wrong_config_is_refused_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *json, *named;
    } cases[] = {
        {"{\"cluster\": {\"ps\": [\"127.0.0.1:1\"]}, \"task\": \"chef:0\"}", "chef"},
        {"{\"cluster\": {\"ps\": [\"127.0.0.1:1\"]}, \"task\": \"ps:7\"}", "ps:7"},
        {"{\"cluster\": {\"ps\": {\"3\": \"127.0.0.1:1\", \"03\": \"127.0.0.1:2\"}}, \"task\": \"ps:3\"}",
         "ps:3"},
        {"{\"cluster\": {\"ps\": [\"127.0.0.1:65536\"]}, \"task\": \"ps:0\"}", "65536"},
        {"{\"cluster\": {\"ps\": [\"somewhere\"]}, \"task\": \"ps:0\"}", "somewhere"},
        {"{\"cluster\": {\"ps\": [\"127.0.0.1:1\"]}, \"task\": \"ps:0\", \"rpc_layer\": \"grpc+mpi\"}",
         "grpc+mpi"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(create(cases[i].json, &error), DTF_INVALID_ARGUMENT, cases[i].named);
}

static void an_ipv6_literal_works(void **state)
{
    (void)state;
    dtf_node *server = started(server_at("[::1]:0"));
    dtf_node *client =
        started(node_from(false, "{\"cluster\": {\"ps\": [\"%s\"]}}", dtf_node_address(server)));
    assert_contains(dtf_node_address(server), "[::1]:");
    check_receives(client, "ps:0");
    check_receives(client, dtf_node_address(server));
    dtf_node_destroy(client);
    dtf_node_destroy(server);
}

static void a_port_is_taken_until_its_node_stops(void **state)
{
    (void)state;
    dtf_node *first = started(server_at("127.0.0.1:0"));
    dtf_node *second = server_at(dtf_node_address(first));
    dtf_node *client = started(node_from(false, "{}"));
    check_receives(client, dtf_node_address(first));
    assert_fails(dtf_node_start(second, &error), DTF_UNAVAILABLE, "the port is in use");
    dtf_node_stop(first);
    assert_string_equal(dtf_node_address(started(second)), dtf_node_address(first));
    /* The client may not have noticed yet that its old connection has closed. */
    char buffer[4];
    assert_eventually(dtf_recv_buf(client, FROM(dtf_node_address(second), .name = "w"), buffer, sizeof buffer,
                                   NULL) == DTF_OK);
    check_receives(client, dtf_node_address(second));
    dtf_node_destroy(client);
    dtf_node_destroy(first);
    dtf_node_destroy(second);
}

static void a_peer_that_is_down_fails_fast_or_is_waited_for(void **state)
{
    (void)state;
    char address[ADDRESS_SIZE], buffer[4];
    free_address(address);
    dtf_node *client = started(node_from(false, "{\"cluster\": {\"ps\": [\"%s\"]}}", address));

    FILE *log = tmpfile();
    int saved = dup(STDERR_FILENO);
    dup2(fileno(log), STDERR_FILENO);
    dtf_error refused;
    dtf_code code = dtf_recv_buf(client, FROM("ps:0", .name = "w"), buffer, 4, &refused);
    dup2(saved, STDERR_FILENO);
    close(saved);
    assert_int_equal(code, DTF_UNAVAILABLE);
    assert_contains(refused.message, "from ps:0: can't connect to 127.0.0.1");
    assert_int_equal(lseek(fileno(log), 0, SEEK_END), 0);
    fclose(log);

    assert_fails(dtf_recv_buf(client, FROM("ps:0", .name = "w", .wait_for_peer = true, .timeout_ms = 200),
                              buffer, 4, &error),
                 DTF_DEADLINE_EXCEEDED, "no node answered at 127.0.0.1");
    struct outcome got = {0};
    assert_ok(dtf_recv_buf_async(client, FROM("ps:0", .name = "w", .wait_for_peer = true), buffer, 4, on_done,
                                 &got, NULL, &error));
    dtf_node *server = started(server_at(address));
    check_receives(client, "ps:0");
    assert_ok(await(&got, &error));
    dtf_node_destroy(server);
    dtf_node_destroy(client);
}

static void nodes_that_only_receive_are_counted_apart(void **state)
{
    (void)state;
    dtf_node *server = started(server_at("localhost:0"));
    dtf_node *clients[] = {started(node_from(false, "{}")), started(node_from(false, "{}"))};
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        assert_null(dtf_node_address(clients[i]));
        assert_null(dtf_node_task(clients[i]));
        check_receives(clients[i], dtf_node_address(server));
        assert_int_equal(counter(clients[i], dtf_node_address(server), "grpc_payload_bytes"), 4);
        assert_int_equal(counter(clients[i], dtf_node_address(server), "tensors_received"), 1);
    }
    char *json = NULL;
    assert_ok(dtf_stats_json(clients[0], dtf_node_address(server), PATIENCE_MS, &json, &error));
    const char *first = strstr(json, "bytes_sent");
    assert_true(first && strstr(first + 1, "bytes_sent"));
    free(json);
    assert_int_equal(counter(server, NULL, "grpc_calls"), 2);
    assert_int_equal(counter(clients[0], NULL, "grpc_calls"), 1);

    dtf_node_stop(server);
    assert_fails(dtf_stats_json(clients[0], dtf_node_address(server), PATIENCE_MS, &json, &error),
                 DTF_UNAVAILABLE, "get the statistics of localhost");
    dtf_node_destroy(server);
    dtf_node_destroy(clients[0]);
    dtf_node_destroy(clients[1]);
}

static void a_peer_without_the_plugin_is_reached_over_grpc(void **state)
{
    (void)state;
    dtf_node *server = started(server_at("127.0.0.1:0"));
    dtf_node *client = started(node_from(false, "{\"rpc_layer\": \"grpc+rdma\"}"));
    check_receives(client, dtf_node_address(server));
    check_receives(client, dtf_node_address(server));
    assert_int_equal(counter(client, dtf_node_address(server), "grpc_payload_bytes"), 8);
    char *json = NULL;
    assert_ok(dtf_stats_json(client, NULL, 0, &json, &error));
    assert_contains(json, "fallback_reason");
    free(json);
    dtf_node_destroy(client);
    dtf_node_destroy(server);
}

static void destroying_nodes_in_mid_transfer_leaks_nothing(void **state)
{
    (void)state;
    static const int64_t length = 8 * MIB;
    char *data = filled(8 * MIB, 1);
    dtf_tensor tensor = byte_tensor(data, &length);
    size_t before = count_entries("/proc/self/fd");
    for (unsigned round = 0; round < 10; round++) {
        dtf_node *nodes[] = {started(server_at("127.0.0.1:0")), started(node_from(false, "{}"))};
        assert_ok(dtf_publish(nodes[0], "large", &tensor, &error));
        /* Connected first, so that the stop meets the transfers. */
        check_receives(nodes[1], dtf_node_address(nodes[0]));
        struct outcome got[4] = {0};
        for (size_t i = 0; i < COUNT_OF(got); i++)
            assert_ok(dtf_recv_tensor_async(nodes[1], FROM(dtf_node_address(nodes[0]), .name = "large"),
                                            on_tensor, &got[i], NULL, &error));
        /* Each round destroys the nodes at a later stage of the transfers. */
        sleep_ms(round * 2);
        dtf_node_destroy(nodes[round % 2]);
        dtf_node_destroy(nodes[1 - round % 2]);
        for (size_t i = 0; i < COUNT_OF(got); i++)
            assert_int_equal(got[i].calls, 1);
    }
    /* gRPC closes its sockets in the background. */
    eventually(count_entries("/proc/self/fd") <= before);
    assert_in_range(count_entries("/proc/self/fd"), 1, before);
    free(data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(start_and_stop_twice_are_harmless_but_stop_is_final),
        cmocka_unit_test(stop_or_join_on_a_new_node_stops_it_at_once),
        cmocka_unit_test(join_waits_for_stop),
        cmocka_unit_test(a_wrong_config_is_refused_by_name),
        cmocka_unit_test(an_ipv6_literal_works),
        cmocka_unit_test(a_port_is_taken_until_its_node_stops),
        cmocka_unit_test(a_peer_that_is_down_fails_fast_or_is_waited_for),
        cmocka_unit_test(nodes_that_only_receive_are_counted_apart),
        cmocka_unit_test(a_peer_without_the_plugin_is_reached_over_grpc),
        cmocka_unit_test(destroying_nodes_in_mid_transfer_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
