/* Choosing a transport for a peer, and what happens when none works or the peer isn't there. */
#include "base/clock.h"
#include "tests/host/host.h"
#include "tests/test.h"

#include <unistd.h>

static void assert_falls_back(struct node *node, const char *cause)
{
    for (int i = 0; i < 3; i++)
        assert_int_equal(fetch_from(node, "b:0", "x")->outcome, ROUTER_USE_GRPC);
    assert_true(route_uses_grpc(router_route(node->router, "b:0")));
    assert_int_equal(node->warnings, 1);
    assert_contains(node->warning, cause);
    assert_string_equal(node_text(node, "b:0", "transport"), "grpc");
    assert_contains(node_text(node, "b:0", "fallback_reason"), cause);
}

static void transports_are_tried_in_order(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", .plugins = {FIRST, SECOND});
    node_with("both:0", .plugins = {SECOND, FIRST});
    struct node *lacks = node_with("lacks:0", .plugins = {SECOND});
    node_with("refuses:0", {FIRST, SECOND}, .option = {"fail", "accept"});
    static const char *const expected[][2] = {
        {"both:0", "first"}, {"lacks:0", "second"}, {"refuses:0", "second"}};
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(fetch_from(a, expected[i][0], "x")->outcome, ROUTER_FETCHED);
        assert_string_equal(node_text(a, expected[i][0], "transport"), expected[i][1]);
    }
    assert_int_equal(a->warnings, 0);
    assert_string_equal(node_text(lacks, "a:0", "fallback_reason"), "");
}

static void no_device_here_warns_once_for_all_peers(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", {FIRST}, {"fail", "create"}, .fallback = true);
    assert_int_equal(fetch_from(a, "c:0", "x")->outcome, ROUTER_USE_GRPC);
    assert_falls_back(a, "first: no device");
    assert_int_equal(a->handshakes, 0);
}

static void a_peer_without_a_device_falls_back(void **state)
{
    (void)state;
    struct node *b = node_with("b:0", {FIRST}, {"fail", "create"}, .fallback = true);
    assert_falls_back(node_with("a:0", {FIRST}, .fallback = true), "b:0 can't use first: no device");
    assert_contains(node_text(b, "a:0", "fallback_reason"), "no device");
}

static void a_stock_peer_falls_back_after_one_call(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", {FIRST, SECOND}, .fallback = true);
    a->calls_fail_with = DTF_INVALID_ARGUMENT;
    assert_falls_back(a, "has no transport plugin");
    assert_int_equal(a->handshakes, 1);
}

static void a_caller_over_grpc_is_warned_of_once(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", {FIRST}, .fallback = true);
    a->calls_fail_with = DTF_INVALID_ARGUMENT;
    router_warn_of_grpc_caller(a->router, "b:0");
    router_warn_of_grpc_caller(a->router, "b:0");
    assert_falls_back(a, "speaks plain gRPC");
}

static void a_refusal_falls_back_with_every_cause(void **state)
{
    (void)state;
    node_with("b:0", {FIRST}, .option = {"fail", "accept"});
    struct node *a = node_with("a:0", {FIRST, SECOND}, .fallback = true);
    assert_falls_back(a, "no port faces that peer");
    assert_contains(a->warning, "b:0 has no \"second\" plugin");
}

static void a_peer_out_of_range_costs_one_call_and_is_the_cause_only_if_alone(void **state)
{
    (void)state;
    node_with("far:0", {FIRST, SECOND}, .option = {"fail", "range"});
    struct node *a = node_with("a:0", {FIRST, SECOND}, .fallback = true);
    assert_int_equal(fetch_from(a, "far:0", "x")->outcome, ROUTER_FETCHED);
    assert_int_equal(a->handshakes, 2);
    assert_int_equal(a->warnings, 0);

    node_with("b:0", {FIRST}, .option = {"fail", "range"});
    assert_falls_back(a, "b:0 has no \"second\" plugin");
    assert_null(strstr(a->warning, "too far"));
    struct node *reversed = node_with("reversed:0", {SECOND, FIRST}, .fallback = true);
    assert_falls_back(reversed, "b:0 has no \"second\" plugin");
    assert_null(strstr(reversed->warning, "too far"));
    assert_falls_back(node_with("alone:0", {FIRST}, .fallback = true), "too far");
}

static void a_session_that_never_comes_up_falls_back(void **state)
{
    (void)state;
    node_with("b:0", .plugins = {FIRST});
    assert_falls_back(node_with("a:0", {FIRST}, {"fail", "link"}, .fallback = true), "packets are dropped");
}

static void a_route_leaves_grpc_once_the_cause_has_passed(void **state)
{
    (void)state;
    struct node *b = node_with("b:0", {FIRST}, .option = {"fail", "accept"});
    struct node *a = node_with("a:0", {FIRST}, .fallback = true);
    struct node *stays = node_with("stays:0", {SECOND}, .fallback = true);
    assert_falls_back(stays, "has no \"second\" plugin");
    a->hold_call = true;
    struct call first = {0};
    call_start(&first, a, "b:0", "x");
    assert_soon(a->held_call);
    a->hold_call = true;
    node_release_call(a);
    assert_int_equal(call_wait(&first), ROUTER_USE_GRPC);

    /* No fetch waits for the probe, and one that finds the peer gone is not the last. */
    assert_soon(a->held_call);
    assert_falls_back(a, "no port faces that peer");
    node_free(b);
    uint64_t failed_at = clock_now();
    node_release_call(a);
    node_with("b:0", .plugins = {FIRST});
    assert_soon(!route_uses_grpc(first.route));
    assert_true(clock_now() - failed_at >= 2 * NS_PER_MS * ROUTER_FIRST_PROBE_MS);
    assert_int_equal(fetch_from(a, "b:0", "x")->outcome, ROUTER_FETCHED);
    assert_string_equal(node_text(a, "b:0", "transport"), "first");
    assert_int_equal(a->handshakes, 3);
    assert_int_equal(a->warnings, 1);
    assert_int_equal(stays->handshakes, 1);
}

static void a_node_stops_in_the_middle_of_a_probe(void **state)
{
    (void)state;
    node_with("b:0", {FIRST}, .option = {"fail", "accept"});
    struct node *a = node_with("a:0", {FIRST}, .fallback = true);
    assert_falls_back(a, "no port faces that peer");
    a->hold_call = true;
    assert_soon(a->held_call);
}

static void without_fallback_it_is_an_error_and_is_tried_again(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", .plugins = {FIRST});
    struct node *b = node_with("b:0", .plugins = {SECOND});
    const struct call *call = fetch_from(a, "b:0", "x");
    assert_int_equal(call->error.code, DTF_FAILED_PRECONDITION);
    assert_contains(call->error.message, "b:0 has no \"first\" plugin");
    assert_false(router_allows_grpc(a->router));
    node_free(b);
    node_with("b:0", .plugins = {FIRST});
    assert_int_equal(fetch_from(a, "b:0", "x")->outcome, ROUTER_FETCHED);
    assert_int_equal(a->warnings, 0);
}

static void a_node_without_transports_uses_grpc_silently(void **state)
{
    (void)state;
    struct node *a = node_with(.task = "a:0");
    assert_true(router_allows_grpc(a->router));
    assert_true(route_uses_grpc(router_route(a->router, "b:0")));
    assert_int_equal(fetch_from(a, "b:0", "x")->outcome, ROUTER_USE_GRPC);
    assert_int_equal(a->warnings + a->handshakes, 0);
}

static void a_failed_call_is_no_reason_to_fall_back(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", {FIRST}, .fallback = true);
    const struct call *call = fetch_from(a, "b:0", "x");
    assert_int_equal(call->error.code, DTF_UNAVAILABLE);
    assert_contains(call->error.message, "b:0: connection refused");
    a->calls_fail_with = DTF_UNAUTHENTICATED;
    struct call patient = {.fetch.wait_for_peer = true};
    call_start(&patient, a, "b:0", "x");
    assert_int_equal(call_wait(&patient), ROUTER_FAILED);
    assert_int_equal(patient.error.code, DTF_UNAUTHENTICATED);
    assert_int_equal(a->warnings, 0);
}

static void a_patient_fetch_outlasts_a_late_peer(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", .plugins = {FIRST});
    struct call patient = {.fetch.wait_for_peer = true};
    call_start(&patient, a, "b:0", "x");
    assert_int_equal(fetch_from(a, "b:0", "y")->error.code, DTF_UNAVAILABLE);
    assert_soon(a->handshakes >= 3);
    assert_int_equal(patient.completions, 0);
    node_with("b:0", .plugins = {FIRST});
    assert_int_equal(call_wait(&patient), ROUTER_FETCHED);
    assert_string_equal(patient.payload, "x from b:0");
}

static void a_peer_that_never_comes_ends_at_the_deadline(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", .plugins = {FIRST});
    uint64_t deadline = clock_now() + 700 * NS_PER_MS;
    struct call call = {.fetch = {.fetch.deadline_ns = deadline, .wait_for_peer = true}};
    call_start(&call, a, "b:0", "x");
    assert_int_equal(call_wait(&call), ROUTER_FAILED);
    assert_true(clock_now() >= deadline);
    assert_int_equal(call.error.code, DTF_DEADLINE_EXCEEDED);
    assert_contains(call.error.message, "never came");
    assert_contains(call.error.message, "connection refused");
    assert_in_range(a->handshakes, 2, 10);

    /* Retries stop. One call may already have been on its way, and a slow machine only makes this pass. */
    int handshakes = a->handshakes;
    usleep(3 * ROUTER_MAX_RETRY_MS * 1000);
    assert_in_range(a->handshakes, handshakes, handshakes + 1);
}

static void a_fetch_ends_while_the_handshake_hangs(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", .plugins = {FIRST});
    a->hold_call = true;
    struct call cancelled = {0};
    struct call expired = {.fetch.fetch.deadline_ns = clock_now() + 20 * NS_PER_MS};
    call_start(&cancelled, a, "b:0", "x");
    call_start(&expired, a, "b:0", "x");
    router_cancel(cancelled.route, &cancelled.fetch);
    router_cancel(cancelled.route, &cancelled.fetch);
    call_wait(&expired);
    call_wait(&cancelled);
    assert_int_equal(cancelled.error.code, DTF_CANCELLED);
    assert_int_equal(expired.error.code, DTF_DEADLINE_EXCEEDED);
    assert_soon(a->held_call);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(transports_are_tried_in_order, free_all_nodes),
        cmocka_unit_test_teardown(no_device_here_warns_once_for_all_peers, free_all_nodes),
        cmocka_unit_test_teardown(a_peer_without_a_device_falls_back, free_all_nodes),
        cmocka_unit_test_teardown(a_stock_peer_falls_back_after_one_call, free_all_nodes),
        cmocka_unit_test_teardown(a_caller_over_grpc_is_warned_of_once, free_all_nodes),
        cmocka_unit_test_teardown(a_refusal_falls_back_with_every_cause, free_all_nodes),
        cmocka_unit_test_teardown(a_peer_out_of_range_costs_one_call_and_is_the_cause_only_if_alone,
                                  free_all_nodes),
        cmocka_unit_test_teardown(a_session_that_never_comes_up_falls_back, free_all_nodes),
        cmocka_unit_test_teardown(a_route_leaves_grpc_once_the_cause_has_passed, free_all_nodes),
        cmocka_unit_test_teardown(a_node_stops_in_the_middle_of_a_probe, free_all_nodes),
        cmocka_unit_test_teardown(without_fallback_it_is_an_error_and_is_tried_again, free_all_nodes),
        cmocka_unit_test_teardown(a_node_without_transports_uses_grpc_silently, free_all_nodes),
        cmocka_unit_test_teardown(a_failed_call_is_no_reason_to_fall_back, free_all_nodes),
        cmocka_unit_test_teardown(a_patient_fetch_outlasts_a_late_peer, free_all_nodes),
        cmocka_unit_test_teardown(a_peer_that_never_comes_ends_at_the_deadline, free_all_nodes),
        cmocka_unit_test_teardown(a_fetch_ends_while_the_handshake_hangs, free_all_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
