#include "tests/test.h"

#include "control/rpc/rpc.h"

#define BACKLOG 100000
#define MOST_ON_A_QUEUE 4096

static void a_backlog_is_spread_over_queues_and_later_calls_use_the_first(void **state)
{
    (void)state;
    static struct rpc_queue *seats[BACKLOG];
    struct rpc *rpc;
    assert_int_equal(rpc_create(&rpc, NULL), DTF_OK);
    unsigned on_first = 0, on_last = 0;
    for (int i = 0; i < BACKLOG; i++)
        on_first += rpc_seat_take(rpc, &seats[i]) == rpc_queue(rpc);
    for (int i = 0; i < BACKLOG; i++) {
        on_last += seats[i] == seats[BACKLOG - 1];
        rpc_seat_return(seats[i]);
    }
    assert_in_range(on_first, 1, MOST_ON_A_QUEUE);
    assert_in_range(on_last, 1, MOST_ON_A_QUEUE);
    assert_ptr_equal(rpc_seat_take(rpc, &seats[0]), rpc_queue(rpc));
    rpc_seat_return(seats[0]);
    rpc_destroy(rpc);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backlog_is_spread_over_queues_and_later_calls_use_the_first)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
