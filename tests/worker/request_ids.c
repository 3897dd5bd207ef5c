/* How long a request's id is remembered. worker_service.c has the refusal as a caller sees it. */
#include "control/transfer/request_ids.h"

#include "tests/test.h"

#define SEED 7
#define WINDOW INT64_C(100000)

static void exactly_the_last_100000_are_refused(void **state)
{
    (void)state;
    struct request_ids ids = {0};
    for (int64_t id = 1; id <= 3 * WINDOW; id++) {
        assert_int_equal(request_ids_note(&ids, SEED, id, NULL), DTF_OK);
        if (id >= WINDOW)
            assert_int_equal(request_ids_note(&ids, SEED, id - WINDOW + 1, NULL), DTF_ABORTED);
    }
    assert_int_equal(request_ids_note(&ids, SEED, 2 * WINDOW, NULL), DTF_OK);
    for (int64_t id = 2 * WINDOW + 2; id <= 3 * WINDOW; id++)
        assert_int_equal(request_ids_note(&ids, SEED, id, NULL), DTF_ABORTED);
    request_ids_free(&ids);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(exactly_the_last_100000_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
