/* Sessions: using, sharing, losing and counting them. */
#include "host/router/handshake.h"
#include "tests/host/host.h"
#include "tests/test.h"

#include <stdio.h>

#define plain_node(name) node_with(name, .plugins = {FIRST})
#define puller_node(name) node_with(name, {FIRST}, .puller = true)

static void many_fetches_share_one_handshake(void **state)
{
    (void)state;
    struct node *a = plain_node("a:0");
    struct node *b = plain_node("b:0");
    static struct call calls[100];
    for (size_t i = 0; i < 100; i++)
        call_start(&calls[i], a, "b:0", "x");
    for (size_t i = 0; i < 100; i++) {
        assert_int_equal(call_wait(&calls[i]), ROUTER_FETCHED);
        assert_string_equal(calls[i].payload, "x from b:0");
    }
    assert_string_equal(fetch_from(b, "a:0", "y")->payload, "y from a:0");
    assert_int_equal(node_count(a, NULL, "calls"), 1);
    assert_int_equal(b->handshakes, 0);
}

static void a_plugin_may_ask_for_another_exchange(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", {FIRST}, .option = {"offers", "2"});
    struct node *b = plain_node("b:0");
    assert_int_equal(fetch_from(a, "b:0", "x")->outcome, ROUTER_FETCHED);
    assert_int_equal(a->handshakes, 2);
    assert_int_equal(node_sessions(b), 1);
}

static void a_fetch_that_the_plugin_rejects_fails_alone(void **state)
{
    (void)state;
    struct node *a = plain_node("a:0");
    plain_node("b:0");
    char key[100] = {0};
    memset(key, 'k', sizeof key - 1);
    for (int established = 0; established < 2; established++) {
        assert_string_equal(fetch_from(a, "b:0", key)->error.message, "the key is too long");
        assert_int_equal(fetch_from(a, "b:0", "x")->outcome, ROUTER_FETCHED);
    }
}

static void a_lost_session_is_replaced_and_its_totals_kept(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", {FIRST}, .fallback = true);
    struct node *b = plain_node("b:0");
    fetch_from(a, "b:0", "x");
    struct call lost = {0};
    call_start(&lost, a, "b:0", "break");
    assert_int_equal(call_wait(&lost), ROUTER_FAILED);
    assert_soon(node_sessions(a) + node_sessions(b) == 0);
    assert_int_equal(fetch_from(a, "b:0", "y")->outcome, ROUTER_FETCHED);
    router_cancel(lost.route, &lost.fetch);
    assert_int_equal(a->handshakes, 2);
    router_stop(a->router);
    assert_int_equal(node_count(a, "b:0", "bytes_received"), 2 * strlen("x from b:0"));
    assert_int_equal(node_count(a, "b:0", "reconnects"), 1);
    assert_int_equal(node_count(b, "a:0", "tensors_sent"), 2);
}

static void a_cancel_reaches_the_sender(void **state)
{
    (void)state;
    struct node *a = plain_node("a:0");
    struct node *b = plain_node("b:0");
    struct call call = {0};
    call_start(&call, a, "b:0", "never");
    assert_soon(b->held_requests == 1);
    router_cancel(call.route, &call.fetch);
    call_wait(&call);
    assert_int_equal(call.error.code, DTF_CANCELLED);
    assert_soon(b->held_requests == 0);
}

static void cancels_race_with_the_handshake_and_with_completion(void **state)
{
    (void)state;
    plain_node("b:0");
    for (int round = 0; round < 20; round++) {
        struct node *a = puller_node("a:0");
        struct call calls[30] = {0};
        for (size_t i = 0; i < 30; i++) {
            call_start(&calls[i], a, "b:0", "x");
            router_cancel(calls[i / 2].route, &calls[i / 2].fetch);
        }
        node_free(a);
        for (size_t i = 0; i < 30; i++) {
            assert_int_equal(calls[i].completions, 1);
            assert_true(calls[i].outcome == ROUTER_FETCHED || calls[i].error.code == DTF_CANCELLED);
        }
    }
}

static void offers_that_cross_end_in_one_session(void **state)
{
    (void)state;
    for (int round = 0; round < 40; round++) {
        struct node *a = plain_node("a:0");
        struct node *b = plain_node("b:0");
        bool held = round % 2 == 0;
        a->hold_call = held;
        b->hold_call = held;
        struct call from_b = {0};
        struct call from_a = {0};
        call_start(&from_b, a, "b:0", "x");
        call_start(&from_a, b, "a:0", "y");
        if (held) {
            assert_soon(a->held_call && b->held_call);
            node_release_call(a);
            if (round % 4 == 0)
                call_wait(&from_b);
            node_release_call(b);
        }
        assert_int_equal(call_wait(&from_b), ROUTER_FETCHED);
        assert_int_equal(call_wait(&from_a), ROUTER_FETCHED);
        assert_soon(node_sessions(a) == 1 && node_sessions(b) == 1);
        free_all_nodes(NULL);
    }
}

static void a_peer_whose_own_call_hangs_is_still_reached(void **state)
{
    (void)state;
    for (int round = 0; round < 4; round++) {
        struct node *a = plain_node("a:0");
        struct node *b = plain_node("b:0");
        a->hold_call = true;
        struct call stuck = {0};
        call_start(&stuck, a, "b:0", "x");
        assert_soon(a->held_call);
        assert_int_equal(fetch_from(b, "a:0", "y")->outcome, ROUTER_FETCHED);
        assert_int_equal(call_wait(&stuck), ROUTER_FETCHED);
        free_all_nodes(NULL);
    }
}

static void a_restarted_task_takes_over_its_route(void **state)
{
    (void)state;
    struct node *a = plain_node("a:0");
    struct node *old = plain_node("b:0");
    fetch_from(old, "a:0", "x");
    struct node *restarted = plain_node("b:0");
    fetch_from(restarted, "a:0", "x");
    assert_int_equal(fetch_from(a, "b:0", "y")->outcome, ROUTER_FETCHED);
    assert_int_equal(node_count(restarted, "a:0", "tensors_sent"), 1);
    assert_int_equal(node_count(old, "a:0", "tensors_sent"), 0);
}

static void pullers_with_one_name_keep_their_sessions_and_are_never_fetched_from(void **state)
{
    (void)state;
    struct node *server = plain_node("ps:0");
    struct node *pullers[] = {puller_node("worker:0"), puller_node("worker:0"), puller_node("worker:0")};
    for (size_t i = 0; i < 6; i++) {
        assert_int_equal(fetch_from(pullers[i % 3], "ps:0", "x")->outcome, ROUTER_FETCHED);
        assert_int_equal(pullers[i % 3]->handshakes, 1);
    }
    assert_int_equal(node_count(server, "worker:0", "tensors_sent"), 6);
    assert_int_equal(fetch_from(server, "worker:0", "x")->error.code, DTF_UNAVAILABLE);
}

static void callers_that_left_are_summed_up(void **state)
{
    (void)state;
    struct node *server = plain_node("ps:0");
    struct node *stays = puller_node("stays");
    struct node *leaves = puller_node("leaves");
    fetch_from(stays, "ps:0", "x");
    fetch_from(leaves, "ps:0", "x");
    node_free(leaves);
    assert_soon(node_sessions(server) == 1);
    for (int i = 0; i < ROUTER_MAX_ROUTES + 10; i++) {
        char task[32];
        snprintf(task, sizeof task, "puller-%d", i);
        router_count_grpc(server->router, task, true, 1, 1);
    }
    json_t *stats = node_stats(server);
    assert_int_equal(json_array_size(json_object_get(stats, "peers")), ROUTER_MAX_IDLE_ROUTES + 2);
    json_decref(stats);
    assert_int_equal(node_count(server, "stays", "tensors_sent"), 1);
    assert_int_equal(node_count(server, ROUTER_DEPARTED_TASK, "tensors_sent"),
                     ROUTER_MAX_ROUTES + 10 - ROUTER_MAX_IDLE_ROUTES + 1);
    assert_non_null(router_route(server->router, "worker:0"));
}

static void statistics_are_json_whatever_a_name_holds(void **state)
{
    (void)state;
    struct node *a = plain_node("a:0");
    route_count_grpc(router_route(a->router, "q\"\\\n\xff\xc3\xa9\xed\xa0\x80\xe2"), false, 7, 1);
    const char *name = "q\"\\\n\ufffd\u00e9\ufffd\ufffd\ufffd\ufffd";
    assert_int_equal(node_count(a, name, "grpc_payload_bytes"), 7);
    assert_int_equal(node_count(a, name, "bytes_received"), 7);
    assert_string_equal(node_text(a, name, "transport"), "grpc");
}

static void stopping_ends_everything_and_refuses_more(void **state)
{
    (void)state;
    struct node *a = plain_node("a:0");
    struct node *b = plain_node("b:0");
    struct call asked = {0};
    struct call serving = {0};
    struct call waiting = {.fetch.wait_for_peer = true};
    call_start(&asked, a, "b:0", "never");
    call_start(&waiting, a, "absent:0", "x");
    call_start(&serving, b, "a:0", "never");
    assert_soon(a->held_requests == 1 && b->held_requests == 1);
    router_stop(a->router);
    router_stop(a->router);
    assert_int_equal(asked.error.code, DTF_CANCELLED);
    assert_int_equal(waiting.error.code, DTF_CANCELLED);
    assert_int_equal(a->held_requests, 0);
    assert_int_equal(call_wait(&serving), ROUTER_FAILED);
    assert_contains(fetch_from(a, "b:0", "x")->error.message, "a:0 is stopping");
    assert_int_equal(fetch_from(node_with("c:0", {FIRST}, .fallback = true), "a:0", "x")->error.code,
                     DTF_UNAVAILABLE);
}

static void keep_answer(void *context, dtf_bytes answer)
{
    assert_int_equal(handshake_decode(answer, context, NULL), DTF_OK);
}

static void a_broken_offer_is_refused(void **state)
{
    (void)state;
    struct node *a = plain_node("a:0");
    struct handshake offer = {HANDSHAKE_OFFER, .task = "b:0", .transport = "first", .body = {"odd", 3}};
    uint8_t bytes[ROUTER_MAX_HANDSHAKE];
    size_t size = handshake_encode(&offer, bytes);
    for (size_t cut = 0; cut <= size; cut++) {
        struct handshake answer = {0};
        router_accept(a->router, (dtf_bytes){bytes, cut}, (struct router_caller){0}, keep_answer, &answer);
        assert_int_equal(answer.kind, cut < size ? HANDSHAKE_REFUSAL : HANDSHAKE_PLUGIN_ERROR);
    }
    bytes[0] = 9;
    dtf_error error;
    assert_int_equal(handshake_decode((dtf_bytes){bytes, size}, &offer, &error), DTF_FAILED_PRECONDITION);
    assert_contains(error.message, "version 9");
    assert_int_equal(node_sessions(a), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(many_fetches_share_one_handshake, free_all_nodes),
        cmocka_unit_test_teardown(a_plugin_may_ask_for_another_exchange, free_all_nodes),
        cmocka_unit_test_teardown(a_fetch_that_the_plugin_rejects_fails_alone, free_all_nodes),
        cmocka_unit_test_teardown(a_lost_session_is_replaced_and_its_totals_kept, free_all_nodes),
        cmocka_unit_test_teardown(a_cancel_reaches_the_sender, free_all_nodes),
        cmocka_unit_test_teardown(cancels_race_with_the_handshake_and_with_completion, free_all_nodes),
        cmocka_unit_test_teardown(offers_that_cross_end_in_one_session, free_all_nodes),
        cmocka_unit_test_teardown(a_peer_whose_own_call_hangs_is_still_reached, free_all_nodes),
        cmocka_unit_test_teardown(a_restarted_task_takes_over_its_route, free_all_nodes),
        cmocka_unit_test_teardown(pullers_with_one_name_keep_their_sessions_and_are_never_fetched_from,
                                  free_all_nodes),
        cmocka_unit_test_teardown(callers_that_left_are_summed_up, free_all_nodes),
        cmocka_unit_test_teardown(statistics_are_json_whatever_a_name_holds, free_all_nodes),
        cmocka_unit_test_teardown(stopping_ends_everything_and_refuses_more, free_all_nodes),
        cmocka_unit_test_teardown(a_broken_offer_is_refused, free_all_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
