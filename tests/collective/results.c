/* What collectives compute and move. */
#include "tests/collective/party.h"

#include <stdlib.h>

#define GUARD 0x5a

static void check_sum(unsigned size, int64_t count, bool in_place)
{
    size_t bytes = (size_t)count * sizeof(uint32_t);
    uint32_t *inputs[PARTY_MAX_SIZE];
    uint8_t *outputs[PARTY_MAX_SIZE];
    uint32_t *expected = calloc(1, bytes + 1);
    for (unsigned i = 0; i < size; i++) {
        inputs[i] = filled(bytes + 1, i + (uint64_t)count);
        outputs[i] = in_place ? (uint8_t *)inputs[i] : filled(bytes + 1, 0);
        outputs[i][bytes] = GUARD;
        for (int64_t at = 0; at < count; at++)
            expected[at] += inputs[i][at];
        party_reduce(i, REDUCE(.output = in_place ? NULL : outputs[i]),
                     vector_of(DTF_INT32, inputs[i], &count));
    }
    party_succeeds(size);
    for (unsigned i = 0; i < size; i++) {
        assert_true(memcmp(outputs[i], expected, bytes) == 0);
        assert_int_equal(outputs[i][bytes], GUARD);
        if (!in_place) {
            fill(outputs[i], bytes, i + (uint64_t)count);
            assert_true(memcmp(outputs[i], inputs[i], bytes) == 0);
            free(outputs[i]);
        }
        free(inputs[i]);
    }
    free(expected);
}

static void any_count_of_ranks_and_elements_is_summed(void **state)
{
    (void)state;
    static const unsigned sizes[] = {1, 2, 3, 7};
    static const int64_t counts[] = {0, 1, 2, 1001, 5003, 40009};
    unsigned most = party_is_slow() ? 3 : 7;
    party_start(most, most);
    for (size_t i = 0; i < COUNT_OF(sizes) && sizes[i] <= most; i++) {
        party_group(sizes[i], GROUP(.key = (int32_t)i, .size = sizes[i]));
        for (size_t j = 0; j < COUNT_OF(counts); j++) {
            check_sum(sizes[i], counts[j], true);
            check_sum(sizes[i], counts[j], false);
        }
    }
}

static void a_tensor_larger_than_the_window_is_summed(void **state)
{
    (void)state;
    unsigned size = party_is_slow() ? 2 : 3;
    party_start(size, size);
    party_group(size, NULL);
    check_sum(size, size * 300007, true);
    check_sum(size, size * 300007, false);
}

static void every_rank_gets_the_same_bits(void **state)
{
    (void)state;
    static const int64_t counts[] = {999, 20011};
    static float values[3][20011];
    party_start(3, 3);
    party_group(3, NULL);
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        for (unsigned rank = 0; rank < 3; rank++) {
            fill(values[rank], sizeof values[rank], rank);
            party_reduce(rank, NULL, vector_of(DTF_FLOAT32, values[rank], &counts[i]));
        }
        party_succeeds(3);
        assert_memory_equal(values[0], values[1], (size_t)counts[i] * sizeof(float));
        assert_memory_equal(values[0], values[2], (size_t)counts[i] * sizeof(float));
    }
}

static void a_broadcast_gives_all_the_roots_bytes(void **state)
{
    (void)state;
    static const int64_t lengths[] = {0, 1, 5000, 1300001};
    party_start(3, 3);
    for (unsigned size = 1; size <= 3; size++) {
        party_group(size, GROUP(.key = (int32_t)size, .size = size));
        for (unsigned i = 0; i < COUNT_OF(lengths); i++) {
            uint32_t root = (i + 1) % size;
            void *expected = filled((size_t)lengths[i], root);
            void *data[3];
            for (unsigned rank = 0; rank < size; rank++) {
                data[rank] = filled((size_t)lengths[i], rank);
                party_broadcast(rank, BROADCAST(.root = root), vector_of(DTF_UINT8, data[rank], &lengths[i]));
            }
            party_succeeds(size);
            for (unsigned rank = 0; rank < size; rank++) {
                assert_true(memcmp(data[rank], expected, (size_t)lengths[i]) == 0);
                free(data[rank]);
            }
            free(expected);
        }
    }
}

static void outstanding_collectives_meet_in_call_order(void **state)
{
    (void)state;
    enum {
        COUNT = 12
    };
    static int64_t values[3][COUNT];
    static struct outcome outcomes[3][COUNT];
    party_start(3, 3);
    party_group(3, NULL);
    for (unsigned rank = 0; rank < 3; rank++) {
        for (unsigned i = 0; i < COUNT; i++) {
            values[rank][i] = 10 * i + rank;
            dtf_tensor tensor = vector_of(DTF_INT64, &values[rank][i], &(const int64_t){1});
            dtf_group *group = party.groups[rank];
            struct outcome *outcome = &outcomes[rank][i];
            if (i % 4 == 3)
                assert_ok(dtf_broadcast_async(group, BROADCAST(.root = 1), &tensor, on_done, outcome, NULL,
                                              &error));
            else
                assert_ok(dtf_all_reduce_async(group, NULL, &tensor, on_done, outcome, NULL, &error));
        }
    }
    for (unsigned rank = 0; rank < 3; rank++) {
        assert_ok(await(&outcomes[rank][COUNT - 1], &error));
        for (unsigned i = 0; i < COUNT; i++) {
            assert_true(has_ended(&outcomes[rank][i]));
            assert_int_equal(values[rank][i], i % 4 == 3 ? 10 * i + 1 : 30 * i + 3);
        }
    }
}

int main(int argc, char **argv)
{
    team_main(argc, argv, NULL, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(any_count_of_ranks_and_elements_is_summed, party_teardown),
        cmocka_unit_test_teardown(a_tensor_larger_than_the_window_is_summed, party_teardown),
        cmocka_unit_test_teardown(every_rank_gets_the_same_bits, party_teardown),
        cmocka_unit_test_teardown(a_broadcast_gives_all_the_roots_bytes, party_teardown),
        cmocka_unit_test_teardown(outstanding_collectives_meet_in_call_order, party_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
