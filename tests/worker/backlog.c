/* Very many receives that wait at once, and are answered in one burst. The arguments are the transport and
 * how many. */
#include "tests/worker/exchange.h"
#include "tests/worker/tally.h"

#include <stdlib.h>

static unsigned count = 100000;

static void each_receive_gets_its_own_tensor(void **state)
{
    struct pair *pair = *state;
    static struct tally got, sent;
    static const int64_t length = sizeof(uint64_t);
    uint64_t *values = filled(count * sizeof *values, 1), *buffers = filled(count * sizeof *values, 2);
    for (unsigned i = 0; i < count; i++)
        assert_ok(dtf_recv_buf_async(pair->worker, FROM("ps:0", .step = i, .name = "x"), &buffers[i],
                                     sizeof *buffers, on_counted, &got, NULL, &error));
    check_serving(pair->ps, pair->worker, 0);
    assert_int_equal(got.ended, 0);
    for (unsigned i = count; i-- > 0;) {
        dtf_tensor tensor = byte_tensor(&values[i], &length);
        assert_ok(dtf_send_async(pair->ps, TO("worker:0", .step = i, .name = "x"), &tensor, on_counted, &sent,
                                 NULL, &error));
    }
    await_tally(&sent, count);
    await_tally(&got, count);
    assert_true(memcmp(buffers, values, count * sizeof *values) == 0);
    free(values);
    free(buffers);
}

int main(int argc, char **argv)
{
    pair_use_transport(argc, argv);
    if (argc > 2)
        count = (unsigned)strtoul(argv[2], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_receive_gets_its_own_tensor, pair_setup, pair_teardown)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
