/* Models in shards, at either end: over the transport that the argument names. */
#include "tests/control/fixture.h"

#include <stdio.h>
#include <stdlib.h>

#define RANKS 4
#define MAX_RANK 4
#define TENSORS 5
#define ROUNDS 40

static dtf_node *ranks[RANKS], *reader_node;
static const char *addresses[RANKS];
static unsigned seed;

/* A part of a tensor whose bytes depend on their place in the whole, and on `salt`. */
struct part {
    uint32_t rank;
    dtf_dtype dtype;
    uint64_t salt;
    int64_t shape[MAX_RANK], offset[MAX_RANK], extent[MAX_RANK];
};

struct parts {
    size_t count;
    const char *names[TENSORS];
    struct part parts[TENSORS];
    dtf_tensor tensors[TENSORS];
    dtf_shard shards[TENSORS];
};

static const char *const names[TENSORS] = {"a", "b", "c", "d", "e"};

static size_t size_of(const struct part *part)
{
    size_t size = dtf_dtype_bits(part->dtype) / 8;
    for (uint32_t d = 0; d < part->rank; d++)
        size *= (size_t)part->extent[d];
    return size;
}

static uint8_t *bytes_of_part(const struct part *part)
{
    size_t size = size_of(part), element = dtf_dtype_bits(part->dtype) / 8;
    uint8_t *bytes = malloc(size + 1);
    for (size_t i = 0; i < size / element; i++) {
        uint64_t rest = i, place = 0, stride = 1;
        for (uint32_t d = part->rank; d-- > 0;) {
            place += (rest % (uint64_t)part->extent[d] + (uint64_t)part->offset[d]) * stride;
            rest /= (uint64_t)part->extent[d];
            stride *= (uint64_t)part->shape[d];
        }
        uint64_t value = (place + 1 + (part->salt << 24)) * UINT64_C(0x9e3779b97f4a7c15);
        value ^= value >> 32;
        memcpy(bytes + i * element, &value, element);
    }
    return bytes;
}

static void add(struct parts *parts, const char *name, struct part given, bool is_filled)
{
    size_t i = parts->count++;
    struct part *part = &parts->parts[i];
    *part = given;
    parts->names[i] = name;
    parts->shards[i] = (dtf_shard){part->offset, part->shape};
    parts->tensors[i] = (dtf_tensor){.struct_size = sizeof(dtf_tensor),
                                     .dtype = part->dtype,
                                     .rank = part->rank,
                                     .shape = part->extent,
                                     .data = is_filled ? bytes_of_part(part) : calloc(size_of(part) + 1, 1),
                                     .size = size_of(part)};
}

static void free_parts(void *context)
{
    struct parts *parts = context;
    for (size_t i = 0; i < parts->count; i++)
        if (i == 0 || parts->tensors[i].data != parts->tensors[0].data)
            free(parts->tensors[i].data);
    free(parts);
}

static void publish(unsigned rank, uint64_t version, struct parts *parts)
{
    dtf_model_publish_args args = {sizeof args,    NULL,       version, parts->count, parts->names,
                                   parts->tensors, free_parts, parts,   true,         parts->shards};
    assert_ok(dtf_model_publish(ranks[rank], &args, &error));
}

static struct parts *only(struct part part, bool is_filled)
{
    struct parts *parts = calloc(1, sizeof *parts);
    add(parts, "a", part, is_filled);
    return parts;
}

/* Of a matrix of 8 by 6. */
static struct part rows(int64_t from, int64_t to, uint64_t salt)
{
    return (struct part){2, DTF_INT32, salt, {8, 6}, {from, 0}, {to - from, 6}};
}

static void publish_half(unsigned rank, uint64_t version)
{
    publish(rank, version, only(rows(4 * (int64_t)rank, 4 * (int64_t)rank + 4, version), true));
}

#define OF(count, ...)                                                                                       \
    (&(dtf_model_open_args){.struct_size = sizeof(dtf_model_open_args),                                      \
                            .publishers = addresses,                                                         \
                            .publisher_count = (count),                                                      \
                            __VA_ARGS__})

static dtf_model_reader *opened(const dtf_model_open_args *args)
{
    dtf_model_reader *reader = NULL;
    assert_ok(dtf_model_open(reader_node, args, &reader, &error));
    return reader;
}

static dtf_code fetch(dtf_model_reader *reader, const struct parts *parts, dtf_error *error)
{
    dtf_model_fetch_args args = {sizeof args,    parts->count,  parts->names,
                                 parts->tensors, parts->shards, false};
    return dtf_model_fetch_tensors(reader, &args, error);
}

/* Closes the reader, and frees the parts. Returns their bytes. */
static int64_t check(dtf_model_reader *reader, struct parts *parts)
{
    int64_t size = 0;
    assert_ok(fetch(reader, parts, &error));
    for (size_t i = 0; i < parts->count; i++) {
        uint8_t *wanted = bytes_of_part(&parts->parts[i]);
        if (memcmp(wanted, parts->tensors[i].data, parts->tensors[i].size) != 0)
            fail_msg("%s of version %u differs", parts->names[i], (unsigned)dtf_model_version(reader));
        size += (int64_t)parts->tensors[i].size;
        free(wanted);
    }
    dtf_model_close(reader);
    free_parts(parts);
    return size;
}

static void expect_version(const dtf_model_open_args *args, uint64_t version)
{
    dtf_model_reader *reader = opened(args);
    assert_int_equal(dtf_model_version(reader), version);
    check(reader, only(rows(0, 8, version), false));
}

static int64_t below(int64_t limit)
{
    return rand_r(&seed) % limit;
}

/* Gives `count` ranks from `first` on all of the part: as copies, or cut anywhere, perhaps with an overlap.
 */
static void spread(struct parts **held, unsigned first, unsigned count, const char *name, struct part part)
{
    if (count == 1) {
        add(held[first], name, part, true);
        return;
    }
    struct part rest = part;
    if (part.rank > 0 && below(4) > 0) {
        int64_t d = below(part.rank), cut = below(part.extent[d] + 1), back = below(4) ? 0 : below(cut + 1);
        rest.offset[d] += cut - back;
        rest.extent[d] -= cut - back;
        part.extent[d] = cut;
    }
    unsigned half = 1 + (unsigned)below(count - 1);
    spread(held, first, half, name, part);
    spread(held, first + half, count - half, name, rest);
}

static void any_part_of_any_layout_arrives(void **state)
{
    (void)state;
    static const dtf_dtype dtypes[] = {DTF_UINT8, DTF_BFLOAT16, DTF_FLOAT32, DTF_INT64};
    for (uint64_t version = 1; version <= ROUNDS; version++) {
        seed = (unsigned)version;
        struct parts *held[RANKS], *wanted = calloc(1, sizeof *wanted);
        for (unsigned rank = 0; rank < RANKS; rank++)
            held[rank] = calloc(1, sizeof *held[rank]);
        for (size_t i = 0; i < TENSORS; i++) {
            struct part part = {(uint32_t)below(MAX_RANK + 1),
                                dtypes[below(COUNT_OF(dtypes))],
                                version * TENSORS + i,
                                {0},
                                {0},
                                {0}};
            /* Now and then, one of several blocks. */
            bool is_large = i == 0 && version % 8 < 2;
            if (is_large)
                part = (struct part){2, DTF_INT64, part.salt, {0}, {0}, {0}};
            for (uint32_t d = 0; d < part.rank; d++)
                part.shape[d] = part.extent[d] = is_large ? 700 + below(300) : below(9);
            spread(held, 0, RANKS, names[i], part);
            for (uint32_t d = 0; d < part.rank; d++) {
                if (below(2))
                    continue;
                part.offset[d] = below(part.shape[d] / 2 + 1);
                part.extent[d] = below(part.shape[d] - part.offset[d] + 1);
            }
            add(wanted, names[i], part, false);
        }
        for (unsigned rank = 0; rank < RANKS; rank++)
            publish(rank, version, held[rank]);
        check(opened(OF(RANKS, .timeout_ms = PATIENCE_MS, .verify = version % 2)), wanted);
    }
}

static void only_the_wanted_bytes_move_in_few_requests_by_one_plan(void **state)
{
    (void)state;
    const struct part whole = {2, DTF_INT64, 1, {2048, 256}, {0, 0}, {2048, 256}};
    struct part columns = whole;
    columns.offset[1] = 64;
    columns.extent[1] = 128;
    int64_t wanted = 0;
    for (uint64_t version = 1; version <= 2; version++) {
        for (unsigned rank = 0; rank < 2; rank++)
            publish(rank, version, only(whole, true));
        wanted += check(opened(OF(2, .timeout_ms = PATIENCE_MS)), only(columns, false));
    }
    assert_int_equal(counter(reader_node, NULL, "shard_plans"), 1);
    for (unsigned rank = 0; rank < 2; rank++) {
        assert_in_range(counter(reader_node, addresses[rank], "bytes_received"), wanted / 2,
                        wanted / 2 * 102 / 100);
        assert_in_range(counter(reader_node, addresses[rank], "tensors_received"), 1, 100);
    }
}

static void tied_shards_move_once_and_untied_ones_are_compared(void **state)
{
    (void)state;
    for (uint64_t version = 1; version <= 3; version++) {
        const struct part whole = {2, DTF_INT64, 1, {512, 256}, {0, 0}, {512, 256}};
        for (unsigned rank = 0; rank < 2; rank++) {
            struct part half = whole;
            half.offset[1] = 128 * (int64_t)rank;
            half.extent[1] = 128;
            struct parts *held = only(half, true);
            half.salt += version == 3;
            add(held, "b", half, true);
            if (version == 1) {
                free(held->tensors[1].data);
                held->tensors[1].data = held->tensors[0].data;
            }
            publish(rank, version, held);
        }
        struct parts *wanted = only(whole, false);
        add(wanted, "b", whole, false);
        free(wanted->tensors[1].data);
        wanted->tensors[1].data = wanted->tensors[0].data;
        dtf_model_reader *reader = opened(OF(2, .timeout_ms = PATIENCE_MS));
        if (version < 3) {
            check(reader, wanted);
        } else {
            assert_fails(fetch(reader, wanted, &error), DTF_FAILED_PRECONDITION, "share memory here");
            dtf_model_close(reader);
            free_parts(wanted);
        }
        if (version == 1)
            assert_in_range(counter(reader_node, addresses[0], "bytes_received"), MIB / 2,
                            MIB / 2 * 102 / 100);
    }
}

static void a_gap_or_a_disagreement_is_named_before_the_first_byte(void **state)
{
    (void)state;
    publish(0, 1, only(rows(0, 3, 1), true));
    publish(1, 1, only(rows(5, 8, 1), true));
    dtf_model_reader *reader = opened(OF(2, .timeout_ms = PATIENCE_MS));
    struct parts *wanted = only(rows(0, 8, 1), false);
    assert_fails(fetch(reader, wanted, &error), DTF_NOT_FOUND, "no publisher has [3:5, 0:6] of \"a\"");
    assert_memory_equal(wanted->tensors[0].data, (int32_t[48]){0}, wanted->tensors[0].size);
    wanted->parts[0].shape[0] = 9;
    assert_fails(fetch(reader, wanted, &error), DTF_INVALID_ARGUMENT,
                 "is int32 [8, 6] in the version, but int32 [9, 6] here");
    wanted->parts[0].offset[0] = 2;
    assert_fails(fetch(reader, wanted, &error), DTF_INVALID_ARGUMENT, "8 elements at offset 2 lie outside");
    free_parts(wanted);
    check(reader, only(rows(6, 8, 1), false));

    struct part other = rows(3, 5, 1);
    other.dtype = DTF_FLOAT32;
    publish(2, 1, only(other, true));
    assert_fails(dtf_model_open(reader_node, OF(3, .timeout_ms = PATIENCE_MS), &reader, &error),
                 DTF_FAILED_PRECONDITION, "disagree: \"a\" is int32 [8, 6] at");
    dtf_checkpoint_pull_args pull = {.struct_size = sizeof pull,
                                     .source = OF(1, .published_only = true),
                                     .path = "/tmp/dtf-never-written"};
    assert_fails(dtf_checkpoint_pull(reader_node, &pull, NULL, &error), DTF_FAILED_PRECONDITION,
                 "only a shard of \"a\"");
}

static void the_newest_version_that_all_have_is_read(void **state)
{
    (void)state;
    publish_half(0, 1);
    publish_half(1, 1);
    publish_half(0, 3);
    expect_version(OF(2, .published_only = true), 1);
    publish_half(1, 2);
    expect_version(OF(2, .published_only = true), 1);
    publish_half(0, 4);
    dtf_model_reader *reader;
    assert_fails(dtf_model_open(reader_node, OF(2, .published_only = true), &reader, &error), DTF_NOT_FOUND,
                 "no version in common");
    publish_half(1, 3);
    publish_half(1, 4);
    expect_version(OF(2, .min_version = 4), 4);
    expect_version(OF(2, .min_version = 3, .exact = true), 3);
}

static bool let_the_laggard_catch_up(void *context)
{
    uint64_t *next = context;
    char *json = NULL;
    assert_ok(dtf_stats_json(ranks[0], NULL, 0, &json, &error));
    /* Rank 0 stays three versions ahead, and keeps only two. */
    if (strstr(json, "\"peer\"")) {
        publish_half(0, *next + 3);
        publish_half(1, (*next)++);
    }
    free(json);
    return true;
}

static void a_rank_that_lags_is_waited_for_while_both_go_on(void **state)
{
    (void)state;
    publish_half(0, 4);
    publish_half(1, 1);
    uint64_t next = 2;
    dtf_model_reader *reader =
        opened(OF(2, .timeout_ms = PATIENCE_MS, .keep_going = let_the_laggard_catch_up, .context = &next));
    check(reader, only(rows(0, 8, dtf_model_version(reader)), false));
}

/* After some calls, by which time the reader has seen it lag. */
static bool let_the_laggard_take_one_step(void *context)
{
    if (++*(unsigned *)context == 8)
        publish_half(1, 2);
    return true;
}

static void a_rank_that_lags_need_only_reach_a_version_that_is_kept(void **state)
{
    (void)state;
    publish_half(0, 2);
    publish_half(0, 3);
    publish_half(1, 1);
    unsigned calls = 0;
    expect_version(
        OF(2, .timeout_ms = PATIENCE_MS, .keep_going = let_the_laggard_take_one_step, .context = &calls), 2);
}

static void start_rank(unsigned rank)
{
    ranks[rank] = started(node_from(true, "{\"cluster\": {\"ps\": [\"%s:0\"]}, \"task\": \"ps:0\", %s}",
                                    pair_host(0), pair_transport(0)));
    addresses[rank] = dtf_node_address(ranks[rank]);
}

static void a_restarted_rank_never_combines_with_an_earlier_version(void **state)
{
    (void)state;
    publish_half(0, 1);
    publish_half(1, 1);
    dtf_model_reader *reader = opened(OF(2, .published_only = true));
    uint64_t run = dtf_model_run(reader);
    dtf_model_close(reader);
    /* A first version is bound by a reader, and a later one by being published. */
    for (uint64_t version = 1; version <= 2; version++) {
        if (version == 2)
            publish_half(0, version);
        dtf_node_destroy(ranks[1]);
        start_rank(1);
        publish(1, version, only(rows(4, 8, 99), true));
        assert_fails(dtf_model_open(reader_node, OF(2, .published_only = true), &reader, &error),
                     DTF_NOT_FOUND, "started or restarted");
    }
    publish_half(0, 3);
    publish_half(1, 3);
    expect_version(OF(2, .min_version = 100, .run = run, .timeout_ms = PATIENCE_MS), 3);
}

static int setup(void **state)
{
    (void)state;
    for (unsigned rank = 0; rank < RANKS; rank++)
        start_rank(rank);
    reader_node = outsider();
    return 0;
}

static int teardown(void **state)
{
    (void)state;
    dtf_node_destroy(reader_node);
    for (unsigned rank = 0; rank < RANKS; rank++)
        dtf_node_destroy(ranks[rank]);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv)
{
    pair_use_transport(argc, argv);
    const struct CMUnitTest tests[] = {
        TEST(any_part_of_any_layout_arrives),
        TEST(only_the_wanted_bytes_move_in_few_requests_by_one_plan),
        TEST(tied_shards_move_once_and_untied_ones_are_compared),
        TEST(a_gap_or_a_disagreement_is_named_before_the_first_byte),
        TEST(the_newest_version_that_all_have_is_read),
        TEST(a_rank_that_lags_is_waited_for_while_both_go_on),
        TEST(a_rank_that_lags_need_only_reach_a_version_that_is_kept),
        TEST(a_restarted_rank_never_combines_with_an_earlier_version),
    };
    /* An emulator is slow, and only this one depends on the transport. */
    if (argc > 1 && strcmp(argv[1], "rdma") == 0)
        cmocka_set_test_filter("*_by_one_plan");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
