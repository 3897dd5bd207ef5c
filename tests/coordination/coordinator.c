/* The coordinator's protocol, as a caller that is not a dtf_member speaks it. */
#include "base/clock.h"
#include "control/coordination/state.h"
#include "control/coordination/store.h"
#include "control/rpc/client.h"
#include "control/rpc/credentials.h"
#include "control/rpc/message.h"
#include "tests/control/unary.h"
#include "tests/coordination/crew.h"

#include <stdio.h>
#include <stdlib.h>

static struct rpc *rpc;
static struct credentials *credentials;
static struct client *client;

struct exchange {
    struct outcome outcome;
    uint64_t session;
    size_t value_size;
    bool has_failure;
};

static void on_reply(void *context, const dtf_error *error, void *response)
{
    struct exchange *exchange = context;
    const Dtf__CoordinationReply *reply = response;
    if (reply) {
        exchange->session = reply->session;
        exchange->value_size = reply->value.len;
        exchange->has_failure = reply->failure != NULL;
    }
    on_done(&exchange->outcome, error);
}

static void start(struct exchange *exchange, const char *method, const ProtobufCMessage *request)
{
    struct client_target target = {.address = team_address(0), .method = method, .wait_for_peer = true};
    *exchange = (struct exchange){0};
    assert_ok(client_unary(client, &target, request, &dtf__coordination_reply__descriptor, on_reply, exchange,
                           &error));
}

static struct exchange last;

static dtf_code call(const char *method, const ProtobufCMessage *request, dtf_error *error)
{
    start(&last, method, request);
    return await(&last.outcome, error);
}

#define CALL(method, request) call(COORDINATION_METHOD(method), &(request).base, &error)

static Dtf__ConnectRequest connect_request(const char *roster, uint32_t rank)
{
    Dtf__ConnectRequest request = DTF__CONNECT_REQUEST__INIT;
    request.version = COORDINATION_VERSION;
    request.roster = (char *)roster;
    request.rank = rank;
    request.incarnation = 1 + rank;
    request.heartbeat_interval_ms = 1000;
    request.max_missed_heartbeats = 1000;
    return request;
}

static Dtf__CoordinationRequest request_in(uint64_t session, uint32_t rank)
{
    Dtf__CoordinationRequest request = DTF__COORDINATION_REQUEST__INIT;
    request.session = session;
    request.rank = rank;
    return request;
}

/* Starts a coordinator that takes no part, and connects `count` members to it. */
static uint64_t form(struct hand *crew, uint32_t count)
{
    crew->node = team_node(1, 0, NULL);
    char roster[32];
    snprintf(roster, sizeof roster, "w:0-%u", count - 1);
    struct exchange *connects = calloc(count, sizeof *connects);
    assert_non_null(connects);
    for (uint32_t rank = 0; rank < count; rank++) {
        Dtf__ConnectRequest request = connect_request(roster, rank);
        start(&connects[rank], COORDINATION_METHOD("Connect"), &request.base);
    }
    for (uint32_t rank = 0; rank < count; rank++) {
        assert_ok(await(&connects[rank].outcome, &error));
        assert_int_equal(connects[rank].session, connects[0].session);
    }
    uint64_t session = connects[0].session;
    free(connects);
    return session;
}

static void another_version_is_refused(void **state)
{
    crew_start(*state, 1, 0, 0, NULL);
    Dtf__ConnectRequest request = connect_request("w:0", 0);
    request.version++;
    assert_fails(CALL("Connect", request), DTF_INVALID_ARGUMENT,
                 "version 2 of the protocol, and the coordinator 1");
    request.version--;
    assert_ok(CALL("Connect", request));
}

static void a_stale_session_is_refused(void **state)
{
    static const char *const methods[] = {COORDINATION_METHOD("Heartbeat"), COORDINATION_METHOD("Watch"),
                                          COORDINATION_METHOD("Topology"),  COORDINATION_METHOD("Set"),
                                          COORDINATION_METHOD("Get"),       COORDINATION_METHOD("Barrier"),
                                          COORDINATION_METHOD("Shutdown"),  COORDINATION_METHOD("Leave")};
    uint64_t session = form(*state, 1);
    Dtf__CoordinationRequest request = request_in(session + 1, 0);
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        assert_fails(call(methods[i], &request.base, &error), DTF_ABORTED, "is stale");
    request.session = session;
    assert_ok(CALL("Heartbeat", request));
    assert_false(last.has_failure);
}

static void malformed_requests_are_refused(void **state)
{
    crew_start(*state, 1, 0, 0, NULL);
    const char *rosters[] = {"",      "w",    ":0",   "w:",           "w:-1",
                             "w:3-2", "w:0-", "w:0x", "w:4294967296", "w:0\n\nw:1"};
    for (size_t i = 0; i < COUNT_OF(rosters); i++) {
        Dtf__ConnectRequest request = connect_request(rosters[i], 0);
        assert_fails(CALL("Connect", request), DTF_INVALID_ARGUMENT, "not a list of tasks");
    }
    Dtf__ConnectRequest connect = connect_request("w:0", 1);
    assert_fails(CALL("Connect", connect), DTF_INVALID_ARGUMENT, "no rank 1");
    connect.rank = connect.heartbeat_interval_ms = 0;
    assert_fails(CALL("Connect", connect), DTF_INVALID_ARGUMENT, "interval");
    connect = connect_request("w:0", 0);
    assert_ok(CALL("Connect", connect));

    Dtf__CoordinationRequest request = request_in(last.session, 1);
    assert_fails(CALL("Heartbeat", request), DTF_INVALID_ARGUMENT, "no rank 1");
    request.rank = 0;
    assert_fails(CALL("Set", request), DTF_INVALID_ARGUMENT, "the key has 0 bytes");
    assert_fails(CALL("Get", request), DTF_INVALID_ARGUMENT, "the key has 0 bytes");
    request.name = message_text("name");
    request.serial = 1;
    request.slot = DTF_MAX_BARRIERS;
    assert_fails(CALL("Barrier", request), DTF_INVALID_ARGUMENT, "slot");
    request.value = message_bytes("name\0type", 9);
    assert_fails(CALL("Topology", request), DTF_INVALID_ARGUMENT, "device 0");
    request.value.len++;
    assert_ok(CALL("Topology", request));
}

static void a_repeated_call_has_no_second_effect(void **state)
{
    uint64_t session = form(*state, 2);
    Dtf__ConnectRequest connect = connect_request("w:0-1", 1);
    assert_ok(CALL("Connect", connect));
    assert_int_equal(last.session, session);

    static struct exchange first;
    Dtf__CoordinationRequest request = request_in(session, 0);
    request.name = message_text("b");
    request.serial = 1;
    start(&first, COORDINATION_METHOD("Barrier"), &request.base);
    request.rank = 1;
    assert_ok(CALL("Barrier", request));
    assert_ok(await(&first.outcome, &error));
    request.timeout_ms = 1;
    assert_ok(CALL("Barrier", request));
    request.serial++;
    assert_fails(CALL("Barrier", request), DTF_DEADLINE_EXCEEDED, "waiting for w:0");
}

static void a_newcomer_is_told_to_wait_for_the_running_session(void **state)
{
    Dtf__CoordinationRequest request = request_in(form(*state, 1), 0);
    Dtf__ConnectRequest connect = connect_request("w:0-1", 1);
    assert_fails(CALL("Connect", connect), DTF_UNAVAILABLE, "has yet to end");
    assert_ok(CALL("Heartbeat", request));
    assert_false(last.has_failure);
}

static void the_coordinators_shutdown_waits_until_the_others_know(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 2, 0, 0, NULL);
    struct blocked_call *blocked_call = blocked_call_start(crew, CONNECT, "");
    Dtf__ConnectRequest connect = connect_request("worker:0-1", 1);
    assert_ok(CALL("Connect", connect));
    assert_ok(blocked_call_finish(blocked_call, &error));

    Dtf__CoordinationRequest request = request_in(last.session, 1);
    uint64_t latest = clock_now() + SHUTDOWN_LINGER_MS * NS_PER_MS;
    blocked_call = blocked_call_start(crew, SHUTDOWN, "");
    assert_ok(CALL("Shutdown", request));
    sleep_ms(100);
    assert_true(!has_ended(&blocked_call->outcome) || clock_now() >= latest);
    assert_ok(CALL("Leave", request));
    assert_ok(blocked_call_finish(blocked_call, &error));
}

static void a_thousand_members_connect_pass_a_barrier_and_shut_down(void **state)
{
    static struct exchange exchanges[1024];
    const char *methods[] = {COORDINATION_METHOD("Barrier"), COORDINATION_METHOD("Shutdown")};
    Dtf__CoordinationRequest request = request_in(form(*state, COUNT_OF(exchanges)), 0);
    request.name = message_text("b");
    request.serial = 1;
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        for (request.rank = 0; request.rank < COUNT_OF(exchanges); request.rank++)
            start(&exchanges[request.rank], methods[i], &request.base);
        for (size_t rank = 0; rank < COUNT_OF(exchanges); rank++) {
            assert_ok(await(&exchanges[rank].outcome, &error));
            assert_false(exchanges[rank].has_failure);
        }
    }
}

static void members_have_a_limit(void **state)
{
    crew_start(*state, 1, 0, 0, NULL);
    Dtf__ConnectRequest request = connect_request("w:0-16384", 0);
    assert_fails(CALL("Connect", request), DTF_RESOURCE_EXHAUSTED, "16384 tasks");
    request = connect_request("w:0-16383", 0);
    request.timeout_ms = 1;
    assert_fails(CALL("Connect", request), DTF_DEADLINE_EXCEEDED, "and 16367 more");
}

static void waiting_gets_have_a_limit(void **state)
{
    static struct exchange gets[DTF_MAX_WAITING_GETS + 1];
    Dtf__CoordinationRequest request = request_in(form(*state, 1), 0);
    request.name = message_text("key");
    for (size_t i = 0; i < COUNT_OF(gets); i++)
        start(&gets[i], COORDINATION_METHOD("Get"), &request.base);
    size_t refused = COUNT_OF(gets) - 1;
    for (uint64_t until = clock_now() + PATIENCE_MS * NS_PER_MS; !has_ended(&gets[refused].outcome);) {
        assert_true(clock_now() < until);
        refused = (refused + 1) % COUNT_OF(gets);
        if (refused == 0)
            sleep_ms(1);
    }
    assert_fails(await(&gets[refused].outcome, &error), DTF_RESOURCE_EXHAUSTED, "w:0 has 1024 gets waiting");
    request.value = message_text("value");
    assert_ok(CALL("Set", request));
    for (size_t i = 0; i < COUNT_OF(gets); i++)
        if (i != refused) {
            assert_ok(await(&gets[i].outcome, &error));
            assert_int_equal(gets[i].value_size, request.value.len);
        }
}

static void the_largest_topology_fits_a_message(void **state)
{
    enum {
        FULL = DTF_MAX_GLOBAL_DEVICES / DTF_MAX_LOCAL_DEVICES,
        DEVICE = DTF_MAX_DEVICE_NAME + DTF_MAX_DEVICE_TYPE + 2
    };
    static char devices[DTF_MAX_LOCAL_DEVICES][DEVICE];
    memset(devices, 'd', sizeof devices);
    for (size_t i = 0; i < DTF_MAX_LOCAL_DEVICES; i++)
        devices[i][DTF_MAX_DEVICE_NAME] = devices[i][DEVICE - 1] = '\0';
    Dtf__CoordinationRequest request = request_in(form(*state, FULL + 1), 0);
    request.value = message_bytes(devices, sizeof devices);
    request.timeout_ms = 1;
    for (; request.rank < FULL; request.rank++)
        assert_fails(CALL("Topology", request), DTF_DEADLINE_EXCEEDED, "waiting for");
    request.value.len = DEVICE;
    assert_fails(CALL("Topology", request), DTF_RESOURCE_EXHAUSTED, "32768 devices");
    request.value.len = 0;
    assert_ok(CALL("Topology", request));
    assert_int_equal(last.value_size, FULL * sizeof devices);
}

/* Not through calls, of which it would take a million. */
static void the_stores_entries_have_a_limit(void **state)
{
    (void)state;
    struct store store;
    store_init(&store, 1);
    uint32_t number = 0;
    dtf_bytes key = {&number, sizeof number};
    dtf_error cause;
    while (store_set(&store, key, 0, grpc_empty_slice(), &cause) == DTF_OK)
        number++;
    assert_int_equal(number, DTF_MAX_STORE_ENTRIES);
    assert_int_equal(cause.code, DTF_RESOURCE_EXHAUSTED);
    assert_null(store_find(&store, key));
    number--;
    assert_ok(store_set(&store, key, 1, grpc_slice_from_static_string("x"), &error));
    assert_int_equal(GRPC_SLICE_LENGTH(*store_find(&store, key)), 1);
    store_free(&store);
}

static int open_client(void **state)
{
    assert_ok(rpc_create(&rpc, &error));
    assert_ok(credentials_load(&(struct credential_paths){0}, &credentials, &error));
    client = client_create(rpc, credentials, NULL);
    assert_non_null(client);
    return crew_setup(state);
}

static int close_client(void **state)
{
    client_stop(client);
    crew_teardown(state);
    rpc_destroy(rpc);
    client_destroy(client);
    credentials_free(credentials);
    return 0;
}

#define client_test(test) cmocka_unit_test_setup_teardown(test, open_client, close_client)

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(another_version_is_refused),
        client_test(a_stale_session_is_refused),
        client_test(malformed_requests_are_refused),
        client_test(a_repeated_call_has_no_second_effect),
        client_test(a_newcomer_is_told_to_wait_for_the_running_session),
        client_test(the_coordinators_shutdown_waits_until_the_others_know),
        client_test(a_thousand_members_connect_pass_a_barrier_and_shut_down),
        client_test(members_have_a_limit),
        client_test(waiting_gets_have_a_limit),
        client_test(the_largest_topology_fits_a_message),
        client_test(the_stores_entries_have_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
