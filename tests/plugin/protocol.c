/* What our transfer protocol promises beyond the ABI, over any link: its costs, and its liveness. */
#include "plugin/transfer/wire.h"
#include "tests/plugin/rig.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void a_steady_fetch_costs_one_trip_no_registration_and_no_copy(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    uint64_t registrations = end_counters(&pair->a).registrations + end_counters(&pair->b).registrations;
    const size_t sizes[] = {WIRE_SMALL_PAYLOAD + 1, 64 * KIB, 5 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        fetch_simply(&pair->ab, sizes[i]);
    assert_int_equal(session_counters(&pair->ab).copied_bytes + session_counters(&pair->ba).copied_bytes, 0);
    fetch_simply(&pair->ab, WIRE_SMALL_PAYLOAD);
    assert_int_equal(session_counters(&pair->ab).copied_bytes, WIRE_SMALL_PAYLOAD);
    assert_int_equal(session_counters(&pair->ab).round_trips, COUNT_OF(sizes) + 1);
    assert_int_equal(end_counters(&pair->a).registrations + end_counters(&pair->b).registrations,
                     registrations);
}

static void parts_of_unaligned_regions_that_share_pages_move_in_one_trip_with_no_copy(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    const size_t size = 100003;
    uint8_t *source = pair->b.plain;
    uint8_t *target = pair->a.plain + 1 + size;
    memcpy(source, rig_pattern(), MIB);
    assert_int_equal(mprotect(source, MIB, PROT_READ), 0);
    memset(pair->a.plain, RIG_POISON, MIB);
    assert_int_equal(end_register(&pair->b, source + 5, size, DTF_ACCESS_SEND, NULL), DTF_OK);
    assert_int_equal(end_register(&pair->a, target - size, size, DTF_ACCESS_SEND, NULL), DTF_OK);
    assert_int_equal(end_register(&pair->a, target, size, DTF_ACCESS_RECEIVE, NULL), DTF_OK);
    assert_int_equal(end_register(&pair->a, target + size, 1, DTF_ACCESS_SEND, NULL), DTF_OK);
    rig_lock();
    pair->b.other = source;
    rig_unlock();
    uint64_t registrations = end_counters(&pair->a).registrations + end_counters(&pair->b).registrations;
    const uint32_t parts[][2] = {{0, size}, {7, WIRE_SMALL_PAYLOAD + 1}, {size - 5000, 5000}};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct fetch fetch = {.order = {.size = parts[i][1], .offset = 5 + parts[i][0], .source = FROM_OTHER},
                              .expect_in = target + parts[i][0]};
        fetch_start(&pair->ab, &fetch);
        fetch_check(&fetch);
        memset(fetch.expect_in, RIG_POISON, fetch.order.size);
        assert_true(rig_is_poisoned(pair->a.plain, MIB));
    }
    assert_int_equal(session_counters(&pair->ab).round_trips, COUNT_OF(parts));
    assert_int_equal(session_counters(&pair->ab).copied_bytes + session_counters(&pair->ba).copied_bytes, 0);
    assert_int_equal(end_counters(&pair->a).registrations + end_counters(&pair->b).registrations,
                     registrations);
}

static void a_region_that_cannot_be_registered_is_refused_with_the_cause(void **state)
{
    struct end *end = &pair_create(state, "", NULL)->a;
    size_t page = (size_t)getpagesize();
    uint8_t *data = end->plain;
    assert_int_equal(end_register(end, data + 10, 10, DTF_ACCESS_SEND, NULL), DTF_OK);
    assert_int_equal(mprotect(data + 2 * page, page, PROT_READ), 0);
    assert_int_equal(mprotect(data + 4 * page, page, PROT_NONE), 0);
    const struct {
        void *data;
        size_t size;
        dtf_access access;
        dtf_code code;
        const char *cause;
    } cases[] = {
        {data, 11, DTF_ACCESS_RECEIVE, DTF_ALREADY_EXISTS, "it overlaps the registered region from 0x"},
        {data + 19, 1, DTF_ACCESS_SEND, DTF_ALREADY_EXISTS, "it overlaps the registered region from 0x"},
        {data + page, page + 1, DTF_ACCESS_RECEIVE, DTF_INVALID_ARGUMENT, "000 is read-only"},
        {data + page, 4 * page, DTF_ACCESS_SEND, DTF_INVALID_ARGUMENT, "000 is not readable"},
        {(void *)0x1000, 8, DTF_ACCESS_SEND, DTF_INVALID_ARGUMENT, "address 0x1000 is not mapped"},
        {data, 0, DTF_ACCESS_SEND, DTF_INVALID_ARGUMENT, "not a valid range"},
        {data, SIZE_MAX, DTF_ACCESS_SEND, DTF_INVALID_ARGUMENT, "not a valid range"},
        {data, 8, 4, DTF_INVALID_ARGUMENT, "access must be"},
    };
    uint64_t registrations = end_counters(end).registrations;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        dtf_error error;
        assert_int_equal(end_register(end, cases[i].data, cases[i].size, cases[i].access, &error),
                         cases[i].code);
        assert_contains(error.message, cases[i].cause);
    }
    assert_int_equal(end_counters(end).registrations, registrations);
    /* A refused region leaves its range free. */
    assert_int_equal(end_register(end, data + page, 3 * page, DTF_ACCESS_SEND, NULL), DTF_OK);
}

static void only_a_large_payload_of_a_new_size_costs_another_trip(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    struct fetch small = {.order.size = WIRE_MAX_PAYLOAD, .room = pair->a.registered};
    struct fetch large = {.order.size = 3 * MIB, .room = pair->a.registered};
    fetch_start(&pair->ab, &small);
    fetch_check(&small);
    assert_int_equal(session_counters(&pair->ab).round_trips, 1);
    fetch_start(&pair->ab, &large);
    fetch_check(&large);
    assert_int_equal(session_counters(&pair->ab).round_trips, 3);
}

static void the_sender_keeps_a_reply_until_it_is_acknowledged(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    struct fetch fetch;
    pair_stall(pair, &fetch);
    /* The reply has arrived. The sender's thread takes more turns, and must still hold it afterwards. */
    for (int turn = 0; turn < 3; turn++) {
        struct fetch other = {.order = {.size = 4, .hold = true}};
        fetch_start(&pair->ba, &other);
        ops->cancel(pair->ba.peer, other.id);
        assert_int_equal(fetch_wait(&other), DTF_CANCELLED);
    }
    rig_lock();
    size_t released = pair->b.delivered + pair->b.not_taken + pair->b.lost;
    rig_unlock();
    pair_resume(pair, &fetch);
    assert_int_equal(released, 0);
    wait_until(pair->b.delivered == 1);
}

static void a_reply_that_may_have_arrived_is_never_reported_as_not_taken(void **state)
{
    struct pair *pair = pair_open(state, "", "");
    struct fetch fetch;
    pair_stall(pair, &fetch);
    ops->close_peer(pair->ba.peer, &(dtf_error){DTF_CANCELLED, "stopping"});
    wait_until(pair->ba.closed);
    pair->ba.peer = NULL;
    pair_resume(pair, &fetch);
    assert_int_equal(pair->b.lost, 1);
}

static void fetches_that_are_ready_together_share_messages(void **state)
{
    enum {
        COUNT = 2000
    };
    struct pair *pair = pair_open(state, "", "");
    struct fetch first;
    struct fetch *fetches = rig_alloc(COUNT * sizeof *fetches);
    pair_stall(pair, &first);
    for (uint32_t i = 0; i < COUNT; i++) {
        size_t size = i % 2 ? 256 : 4096;
        fetches[i] =
            (struct fetch){.order = {.size = size, .offset = i}, .expect_in = pair->a.registered + i * 4096};
        fetch_start(&pair->ab, &fetches[i]);
    }
    pair_resume(pair, &first);
    for (size_t i = 0; i < COUNT; i++)
        fetch_check(&fetches[i]);
    free(fetches);
    dtf_plugin_counters a = end_counters(&pair->a);
    dtf_plugin_counters b = end_counters(&pair->b);
    assert_in_range(session_counters(&pair->ab).messages_sent + session_counters(&pair->ba).messages_sent, 1,
                    COUNT / 8);
    assert_in_range(a.doorbells + b.doorbells, 0, COUNT / 8);
    assert_in_range(a.completions + b.completions, 0, COUNT / 4);
}

static void a_frozen_peer_is_found_though_its_card_answers(void **state)
{
    struct pair *pair = pair_open_remote(state, "peer_timeout_ms=2000");
    struct fetch fetch = {.order = {.size = 4, .hold = true}, .expect_in = pair->a.plain};
    fetch_start(&pair->ab, &fetch);
    fetch_simply(&pair->ab, 4);
    pair_freeze(pair);
    assert_int_equal(fetch_wait(&fetch), DTF_UNAVAILABLE);
    assert_contains(fetch.error.message, "lost b over");
    assert_contains(fetch.error.message, "nothing came from it for 2 s");
}

/* A thread that polls is always runnable. */
static unsigned sleeping_progress_threads(void)
{
    glob_t threads;
    assert_int_equal(glob("/proc/self/task/*/stat", 0, NULL, &threads), 0);
    unsigned count = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char line[128];
        FILE *file = fopen(threads.gl_pathv[i], "re");
        if (!file)
            continue;
        count += fgets(line, sizeof line, file) && strstr(line, "(dtf-progress) S");
        fclose(file);
    }
    globfree(&threads);
    return count;
}

static void the_wait_for_a_slow_producer_is_spent_asleep(void **state)
{
    struct pair *pair = pair_open(state, "busy_cores=poll", "busy_cores=poll");
    struct fetch fetch = {.order = {.size = 4, .hold = true}, .expect_in = pair->a.plain};
    fetch_start(&pair->ab, &fetch);
    wait_until(pair->b.held_count == 1);
    poll_until(sleeping_progress_threads() == 2);
    rig_release(&pair->b, 0);
    fetch_check(&fetch);
}

static void a_connection_without_the_token_is_refused(void **state)
{
    struct pair *pair = pair_create(state, "peer_timeout_ms=2000 address=", "peer_timeout_ms=2000");
    pair->ab.tamper = rig_spoil_token;
    session_connect(&pair->ab, &pair->a, &pair->ba, &pair->b);
    wait_until(pair->ba.down.code);
    assert_false(pair->ab.up || pair->ba.up);
    assert_contains(pair->ab.down.message, "can't reach b");
}

static void many_peers_come_and_go(void **state)
{
    enum {
        PEERS = 14
    };
    struct pair *pair = pair_open(state, "", "");
    static struct session sessions[PEERS][2];
    uint64_t alone = end_counters(&pair->b).registered_bytes;
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < PEERS; i++)
            session_connect(&sessions[i][0], &pair->a, &sessions[i][1], &pair->b);
        assert_in_range(end_counters(&pair->b).registered_bytes, alone, alone + PEERS * 256 * KIB);
        for (size_t i = 0; i < PEERS; i++) {
            fetch_simply(&sessions[i][i % 2], 5000);
            session_close(&sessions[i][i % 2]);
            session_close(&sessions[i][1 - i % 2]);
        }
        fetch_simply(&pair->ab, 5000);
    }
    assert_in_range(end_counters(&pair->b).registered_bytes, alone, alone + 512 * KIB);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        pair_test(a_steady_fetch_costs_one_trip_no_registration_and_no_copy),
        pair_test(parts_of_unaligned_regions_that_share_pages_move_in_one_trip_with_no_copy),
        pair_test(a_region_that_cannot_be_registered_is_refused_with_the_cause),
        pair_test(only_a_large_payload_of_a_new_size_costs_another_trip),
        pair_test(the_sender_keeps_a_reply_until_it_is_acknowledged),
        pair_test(a_reply_that_may_have_arrived_is_never_reported_as_not_taken),
        pair_test(fetches_that_are_ready_together_share_messages),
        pair_test(a_frozen_peer_is_found_though_its_card_answers),
        pair_test(the_wait_for_a_slow_producer_is_spent_asleep),
        pair_test(a_connection_without_the_token_is_refused),
        pair_test(many_peers_come_and_go),
    };
    return rig_begin(argc, argv) ? cmocka_run_group_tests(tests, NULL, NULL) : TEST_SKIPPED;
}
