/* Whom a node with credentials serves, over the transport that the argument names. */
#include "tests/control/team.h"
#include "tests/security/secrets.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define BOTH TOKEN("token") TLS("ca", "node")
#define SERVER_NAME(name) TLS_FILES("ca.pem", "node.pem", "node.key", ", \"server_name\": \"" name "\"")

static char weights[64 * KIB];
static const int64_t length = sizeof weights;
static bool over_plugin;

static dtf_node *server_at(const char *address, const char *keys)
{
    dtf_node *node = node_from(true, "{%s \"cluster\": {\"ps\": [\"%s\"]}, \"task\": \"ps:0\", %s}", keys,
                               address, pair_transport(0));
    dtf_tensor tensor = byte_tensor(weights, &length);
    assert_ok(dtf_publish(node, "weights", &tensor, &error));
    return started(node);
}

static dtf_node *server_with(const char *keys)
{
    char address[64];
    snprintf(address, sizeof address, "%s:0", pair_host(0));
    return server_at(address, keys);
}

static dtf_node *caller_with(const char *keys)
{
    return started(node_from(false, "{%s %s}", keys, pair_transport(1)));
}

static dtf_code fetch(dtf_node *caller, const char *from, bool wait, dtf_error *error)
{
    static char received[sizeof weights];
    static const char zeros[sizeof weights];
    memset(received, 0, sizeof received);
    dtf_code code =
        dtf_recv_buf(caller, FROM(from, .name = "weights", .timeout_ms = PATIENCE_MS, .wait_for_peer = wait),
                     received, sizeof received, error);
    assert_memory_equal(received, code == DTF_OK ? weights : zeros, sizeof received);
    return code;
}

static void assert_served(dtf_node *server, const char *keys)
{
    const char *address = dtf_node_address(server);
    dtf_node *caller = caller_with(keys);
    assert_ok(fetch(caller, address, true, &error));
    assert_int_equal(counter(caller, address, "grpc_payload_bytes"), over_plugin ? 0 : length);
    char *json = NULL;
    assert_ok(dtf_stats_json(caller, address, PATIENCE_MS, &json, &error));
    free(json);
    dtf_node_destroy(caller);
}

/* A handshake, even one that failed, or a payload would have made the caller a peer. */
static void assert_no_peers(dtf_node *server)
{
    char *json = NULL;
    assert_ok(dtf_stats_json(server, NULL, 0, &json, &error));
    assert_null(strstr(json, "\"transport\""));
    free(json);
}

/* Then the server must still serve a caller with its own credentials, unless `friend` is NULL. */
static void assert_refused(const char *server_keys, const char *caller_keys, const char *cause,
                           const char *friend)
{
    dtf_node *server = server_with(server_keys);
    const char *address = dtf_node_address(server);
    int64_t registrations = counter(server, NULL, "registrations");
    dtf_node *caller = caller_with(caller_keys);
    char *json = NULL;
    assert_fails(fetch(caller, address, false, &error), DTF_UNAUTHENTICATED, cause);
    assert_fails(fetch(caller, address, true, &error), DTF_UNAUTHENTICATED, cause);
    assert_fails(dtf_stats_json(caller, address, PATIENCE_MS, &json, &error), DTF_UNAUTHENTICATED, cause);
    assert_null(json);
    assert_no_peers(server);
    assert_int_equal(counter(server, NULL, "registrations"), registrations);
    dtf_node_destroy(caller);
    if (friend)
        assert_served(server, friend);
    dtf_node_destroy(server);
}

static void a_caller_without_the_token_is_refused(void **state)
{
    (void)state;
    assert_refused("", ANYONE, "wants a token, and this node shows none", "");
    assert_refused("", TOKEN("token"), "copy its token file", TOKEN("dtf/token"));
}

static void a_server_without_the_token_is_refused(void **state)
{
    (void)state;
    assert_refused(ANYONE, "", "--admit anyone", ANYONE);
}

static void admitting_anyone_overrides_the_variable_but_no_file(void **state)
{
    (void)state;
    assert_refused(ANYONE TOKEN("token"), ANYONE, "wants a token", TOKEN("token"));
    assert_refused(ANYONE TLS("ca", "node"), ANYONE, "wants TLS", TLS("ca", "node"));
    shell("echo from-the-variable >same");
    setenv("DTF_TOKEN", " from-the-variable\r\n", 1);
    assert_refused("", TOKEN("dtf/token"), "has another token", TOKEN("same"));
    assert_refused(ANYONE, "", "may be a stranger", ANYONE);
    setenv("DTF_ADMIT", "anyone", 1);
    assert_refused("", TOKEN("same"), "may be a stranger", "");
    unsetenv("DTF_ADMIT");
    unsetenv("DTF_TOKEN");
}

static void a_wrong_token_is_refused(void **state)
{
    (void)state;
    shell("head -c 63 token >shorter; echo \"$(cat token)0\" >longer");
    assert_refused(TOKEN("token"), TOKEN("other-token"), "has another token", TOKEN("token"));
    assert_refused(TOKEN("token"), TOKEN("shorter"), "has another token", NULL);
    assert_refused(TOKEN("token"), TOKEN("longer"), "has another token", NULL);
}

static void a_plain_caller_is_refused_by_tls(void **state)
{
    (void)state;
    assert_refused(TLS("ca", "node"), "", "wants TLS, and this node has none", TLS("ca", "caller"));
}

static void tls_never_falls_back_to_a_plain_server(void **state)
{
    (void)state;
    assert_refused("", TLS("ca", "node"), "does not use TLS", "");
    assert_refused(ANYONE, TLS("ca", "node"), "does not use TLS", NULL);
}

static void a_caller_of_another_ca_is_refused(void **state)
{
    (void)state;
    assert_refused(TLS("ca", "node"), TLS("ca", "stranger"), "refused this node's TLS certificate",
                   TLS("ca", "node"));
}

static void a_server_of_another_ca_is_not_trusted(void **state)
{
    (void)state;
    assert_refused(TLS("ca", "stranger"), TLS("ca", "node"), "does not trust", TLS("other-ca", "node"));
}

static void a_certificate_must_name_the_host_or_the_server_name(void **state)
{
    (void)state;
    assert_refused(TLS("ca", "caller"), TLS("ca", "node"), "does not name that host",
                   SERVER_NAME("dtf-cluster"));
    assert_refused(TLS("ca", "node"), SERVER_NAME("dtf-cluster"), "without the name in \"server_name\"",
                   NULL);
}

static void with_both_on_neither_is_enough(void **state)
{
    (void)state;
    assert_refused(BOTH, TLS("ca", "node"), "wants a token", BOTH);
    assert_refused(BOTH, TOKEN("token"), "wants TLS", NULL);
    assert_refused(BOTH, TOKEN("other-token") TLS("ca", "node"), "token is wrong", NULL);
}

static void a_certificate_does_not_excuse_a_server_from_the_token(void **state)
{
    (void)state;
    dtf_node *server = server_with(TLS("ca", "node"));
    dtf_node *caller = caller_with(BOTH);
    assert_fails(fetch(caller, dtf_node_address(server), true, &error), DTF_UNAUTHENTICATED, "can't prove");
    dtf_node_destroy(caller);
    dtf_node_destroy(server);
}

static void a_refusal_is_no_reason_to_fall_back(void **state)
{
    (void)state;
    dtf_node *server = server_with(TOKEN("token"));
    dtf_node *caller = started(node_from(false, "{\"rpc_layer\": \"grpc+shm\", \"fallback\": true}"));
    assert_fails(fetch(caller, dtf_node_address(server), true, &error), DTF_UNAUTHENTICATED,
                 "has another token");
    char *json = NULL;
    assert_ok(dtf_stats_json(caller, NULL, 0, &json, &error));
    assert_null(strstr(json, "fallback_reason"));
    free(json);
    dtf_node_destroy(caller);
    dtf_node_destroy(server);
}

/* As a port forwarder does while the node behind it isn't up. */
static void hang_up_on_callers(int listener, int count)
{
    for (int i = 0; i < count; i++) {
        assert_int_equal(poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, PATIENCE_MS), 1);
        close(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    }
}

static void a_peer_that_only_hangs_up_is_still_waited_for(void **state)
{
    (void)state;
    static const char *const keys[] = {"", SERVER_NAME("localhost")};
    for (unsigned i = 0; i < COUNT_OF(keys); i++) {
        const char *address = team_address(2 * i);
        int listener = listen_at(address);
        dtf_node *caller = caller_with(keys[i]);
        struct outcome outcome = {0};
        assert_ok(dtf_recv_tensor_async(caller, FROM(address, .name = "weights", .wait_for_peer = true),
                                        on_tensor, &outcome, NULL, &error));
        hang_up_on_callers(listener, 4);
        close(listener);
        dtf_node *server = server_at(address, keys[i]);
        assert_ok(await(&outcome, &error));
        assert_memory_equal(outcome.tensor->data, weights, sizeof weights);
        dtf_node_destroy(caller);
        dtf_node_destroy(server);
    }
}

int main(int argc, char **argv)
{
    team_main(argc, argv, NULL, 0);
    over_plugin = argc > 1 && strcmp(argv[1], "grpc") != 0;
    fill(weights, sizeof weights, 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_caller_without_the_token_is_refused),
        cmocka_unit_test(a_server_without_the_token_is_refused),
        cmocka_unit_test(admitting_anyone_overrides_the_variable_but_no_file),
        cmocka_unit_test(a_wrong_token_is_refused),
        cmocka_unit_test(a_certificate_does_not_excuse_a_server_from_the_token),
        cmocka_unit_test(a_plain_caller_is_refused_by_tls),
        cmocka_unit_test(tls_never_falls_back_to_a_plain_server),
        cmocka_unit_test(a_caller_of_another_ca_is_refused),
        cmocka_unit_test(a_server_of_another_ca_is_not_trusted),
        cmocka_unit_test(a_certificate_must_name_the_host_or_the_server_name),
        cmocka_unit_test(with_both_on_neither_is_enough),
        cmocka_unit_test(a_refusal_is_no_reason_to_fall_back),
        cmocka_unit_test(a_peer_that_only_hangs_up_is_still_waited_for),
    };
    return cmocka_run_group_tests(tests, secrets_setup, secrets_teardown);
}
