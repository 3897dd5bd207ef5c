/* Registration in the background. Each region is a gate at which the plugin waits until the test opens it. */
#include "base/available.h"
#include "tests/host/host.h"
#include "tests/test.h"

#include <pthread.h>
#include <unistd.h>

#define OPENING_DELAY_US 50000

enum gate {
    GATE_UNTOUCHED,
    GATE_REACHED,
    GATE_OPEN
};

static bool register_soon(struct node *node, atomic_int *gate)
{
    dtf_buffer region = {sizeof region, .data = gate, .size = sizeof *gate};
    return router_register_memory_soon(node->router, &region);
}

static struct node *node_waiting_at(atomic_int *gate)
{
    struct node *node = node_with("a:0", {FIRST}, .option = {"fail", "promptness"});
    assert_true(register_soon(node, gate));
    assert_soon(*gate == GATE_REACHED);
    return node;
}

static void *open_later(void *gate)
{
    usleep(OPENING_DELAY_US);
    *(atomic_int *)gate = GATE_OPEN;
    return NULL;
}

static void unregistering_drops_a_queued_region_and_waits_for_a_running_one(void **state)
{
    (void)state;
    static atomic_int running, dropped, kept;
    struct node *node = node_waiting_at(&running);
    assert_true(register_soon(node, &dropped));
    assert_true(register_soon(node, &kept));
    router_unregister_memory(node->router, &dropped);

    pthread_t opener;
    assert_int_equal(pthread_create(&opener, NULL, open_later, &running), 0);
    router_unregister_memory(node->router, &running);
    assert_int_equal(node_count(node, NULL, "registrations"), 1);
    assert_int_equal(node_count(node, NULL, "registered_bytes"), 0);
    pthread_join(opener, NULL);

    assert_soon(kept == GATE_REACHED);
    kept = GATE_OPEN;
    assert_soon(node_count(node, NULL, "registrations") == 2);
    assert_int_equal(dropped, GATE_UNTOUCHED);
}

static void a_region_that_would_use_up_the_memory_is_not_pinned(void **state)
{
    (void)state;
    static atomic_int huge, next;
    struct node *node = node_with("a:0", {FIRST}, .option = {"fail", "promptness"});
    dtf_buffer region = {sizeof region, .data = &huge, .size = memory_available("") / 2};
    assert_true(router_register_memory_soon(node->router, &region));
    assert_true(register_soon(node, &next));
    assert_soon(next == GATE_REACHED || huge == GATE_REACHED);
    int reached = huge;
    huge = next = GATE_OPEN;
    assert_int_equal(reached, GATE_UNTOUCHED);
}

static void the_queue_is_bounded(void **state)
{
    (void)state;
    static atomic_int running, queued[ROUTER_MAX_QUEUED_REGIONS], refused;
    struct node *node = node_waiting_at(&running);
    for (size_t i = 0; i < ROUTER_MAX_QUEUED_REGIONS; i++)
        assert_true(register_soon(node, &queued[i]));
    assert_false(register_soon(node, &refused));
    for (size_t i = 0; i < ROUTER_MAX_QUEUED_REGIONS; i++)
        router_unregister_memory(node->router, &queued[i]);
    running = GATE_OPEN;
}

static void stopping_waits_for_a_running_region_and_refuses_more(void **state)
{
    (void)state;
    static atomic_int running, late;
    struct node *node = node_waiting_at(&running);
    pthread_t opener;
    assert_int_equal(pthread_create(&opener, NULL, open_later, &running), 0);
    router_stop(node->router);
    assert_int_equal(running, GATE_OPEN);
    pthread_join(opener, NULL);
    assert_false(register_soon(node, &late));
    router_unregister_memory(node->router, &running);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(unregistering_drops_a_queued_region_and_waits_for_a_running_one,
                                  free_all_nodes),
        cmocka_unit_test_teardown(a_region_that_would_use_up_the_memory_is_not_pinned, free_all_nodes),
        cmocka_unit_test_teardown(the_queue_is_bounded, free_all_nodes),
        cmocka_unit_test_teardown(stopping_waits_for_a_running_region_and_refuses_more, free_all_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
