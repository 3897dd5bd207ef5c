/* Which thread registers memory, as shown by a plugin that refuses to do it anywhere but in the background.
 */
#include "tests/control/fixture.h"

static void a_large_receive_registers_in_the_background_and_dtf_alloc_does_not(void **state)
{
    (void)state;
    dtf_node *node = started(node_from(true,
                                       "{\"cluster\": {\"ps\": [\"127.0.0.1:0\"]},"
                                       "\"task\": {\"type\": \"ps\", \"index\": 0},"
                                       "\"transports\": [{\"plugin\": \"%s\", \"fail\": \"foreground\"}]}",
                                       FIXTURE_PLUGIN));
    const int64_t length = 33 * MIB;
    void *data;
    assert_ok(dtf_alloc(node, (size_t)length, &data, &error));
    dtf_tensor tensor = byte_tensor(data, &length);
    struct outcome sent = {0};
    dtf_tensor *received;
    assert_ok(dtf_send_async(node, TO("ps:0", .name = "x"), &tensor, on_done, &sent, NULL, &error));
    assert_ok(dtf_recv_tensor(node, FROM("ps:0", .name = "x"), &received, &error));
    assert_ok(await(&sent, &error));

    assert_eventually(counter(node, NULL, "registrations") > 0);
    dtf_tensor_free(received);
    dtf_node_stop(node);
    assert_int_equal(counter(node, NULL, "registrations"), 1);
    dtf_node_destroy(node);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_receive_registers_in_the_background_and_dtf_alloc_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
