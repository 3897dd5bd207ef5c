#include "tests/collective/party.h"

struct party party;

int party_teardown(void **state)
{
    team_teardown(state);
    for (unsigned i = PARTY_MAX_SIZE; i-- > 0;)
        dtf_node_destroy(party.nodes[i]);
    party = (struct party){0};
    return 0;
}

void party_start(unsigned size, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        party.nodes[i] = team_node(size, i, NULL);
}

static dtf_code join(unsigned index, void *args, dtf_error *error)
{
    return dtf_group_create(party.nodes[index], args, &party.groups[index], error);
}

void party_group(unsigned count, const dtf_group_options *args)
{
    for (unsigned i = 0; i < PARTY_MAX_SIZE; i++) {
        dtf_group_destroy(party.groups[i]);
        party.groups[i] = NULL;
    }
    team_run(count, join, (void *)args);
}

dtf_tensor vector_of(dtf_dtype dtype, void *data, const int64_t *length)
{
    size_t size = (size_t)*length * dtf_dtype_bits(dtype) / 8;
    return (dtf_tensor){.struct_size = sizeof(dtf_tensor),
                        .dtype = dtype,
                        .rank = 1,
                        .shape = length,
                        .data = data,
                        .size = size};
}

void party_reduce(unsigned index, const dtf_all_reduce_args *args, dtf_tensor tensor)
{
    struct outcome *outcome = &party.outcomes[index];
    *outcome = (struct outcome){0};
    dtf_error error;
    if (dtf_all_reduce_async(party.groups[index], args, &tensor, on_done, outcome, &outcome->operation,
                             &error))
        on_done(outcome, &error);
}

void party_broadcast(unsigned index, const dtf_broadcast_args *args, dtf_tensor tensor)
{
    struct outcome *outcome = &party.outcomes[index];
    *outcome = (struct outcome){0};
    dtf_error error;
    if (dtf_broadcast_async(party.groups[index], args, &tensor, on_done, outcome, &outcome->operation,
                            &error))
        on_done(outcome, &error);
}

void party_succeeds(unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        assert_ok(await(&party.outcomes[i], &error));
}

void party_counts_itself(unsigned count)
{
    static int32_t values[PARTY_MAX_SIZE];
    for (unsigned i = 0; i < count; i++) {
        values[i] = 1;
        party_reduce(i, NULL, vector_of(DTF_INT32, &values[i], &(int64_t){1}));
    }
    party_succeeds(count);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(values[i], count);
}

bool party_is_slow(void)
{
    return strstr(pair_transport(0), "rdma") != NULL;
}
