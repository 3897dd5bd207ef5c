/* Members that are all in this process. */
#include "base/error.h"
#include "tests/coordination/crew.h"

#include <stdio.h>
#include <stdlib.h>

#define SHORT_MS 100

static struct hand *connected(void **state, unsigned size)
{
    struct hand *crew = *state;
    crew_start(crew, size, 0, size - 1, NULL);
    crew_connect(crew, 0, size - 1);
    return crew;
}

static void connect_waits_for_all_and_gives_one_session(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 3, 0, 2, NULL);
    struct blocked_call *early[] = {blocked_call_start(&crew[0], CONNECT, ""),
                                    blocked_call_start(&crew[1], CONNECT, "")};
    /* Shows that two of three are not enough. */
    sleep_ms(SHORT_MS);
    assert_int_equal(dtf_member_state(crew[1].member), DTF_MEMBER_NOT_CONNECTED);
    assert_int_equal(dtf_member_session(crew[1].member), 0);
    assert_ok(dtf_member_connect(crew[2].member, &error));
    assert_int_not_equal(dtf_member_session(crew[2].member), 0);
    for (unsigned i = 0; i < 2; i++) {
        assert_ok(blocked_call_finish(early[i], &error));
        assert_int_equal(dtf_member_session(crew[i].member), dtf_member_session(crew[2].member));
    }
}

static void connect_waits_for_a_coordinator_that_is_not_up(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 2, 1, 1, OPTIONS(.connect_timeout_ms = SHORT_MS));
    assert_fails(dtf_member_connect(crew[1].member, &error), DTF_DEADLINE_EXCEEDED, "worker:0");
    hand_enlist(&crew[1], NULL);
    struct blocked_call *early = blocked_call_start(&crew[1], CONNECT, "");
    /* The coordinator's late start is the stimulus. */
    sleep_ms(SHORT_MS);
    crew_start(crew, 2, 0, 0, NULL);
    assert_ok(dtf_member_connect(crew[0].member, &error));
    assert_ok(blocked_call_finish(early, &error));
}

static void a_connect_that_times_out_names_who_is_missing(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 40, 0, 0, OPTIONS(.connect_timeout_ms = SHORT_MS));
    assert_fails(dtf_member_connect(crew[0].member, &error), DTF_DEADLINE_EXCEEDED,
                 "waiting for worker:1, worker:2, ");
    assert_fails(dtf_member_connect(crew[0].member, &error), DTF_DEADLINE_EXCEEDED, "worker:16 and 23 more");
}

static void the_coordinator_can_be_any_task(void **state)
{
    struct hand *crew = *state;
    for (unsigned i = 0; i < 2; i++) {
        crew[i].node = team_node(2, i, "\"coordinator\": \"worker:1\"");
        hand_enlist(&crew[i], NULL);
    }
    crew_connect(crew, 0, 1);
    /* A coordinator can tell only a member whose call it holds, and the Watch may still be on its way. */
    int64_t served = call_count(crew[1].node);
    blocked_call_start(&crew[0], GET, "never");
    await_calls_above(crew[1].node, served);
    dtf_node_stop(crew[1].node);
    assert_fails(await(&crew[0].failure, &error), DTF_UNAVAILABLE, "the coordinator worker:1 has stopped");
}

static void start_in_jobs(struct hand *hand, const char *task, const dtf_member_options *options)
{
    hand->node =
        started(node_from(true,
                          "{\"cluster\": {\"ps\": [\"%s\"], \"worker\": {\"3\": \"%s\", \"7\": \"%s\"},"
                          "\"evaluator\": [\"%s\"]}, \"task\": \"%s\"}",
                          team_address(0), team_address(1), team_address(2), team_address(3), task));
    hand_enlist(hand, options);
}

static void only_the_chosen_jobs_take_part(void **state)
{
    struct hand *crew = *state;
    const char *tasks[] = {"ps:0", "worker:3", "worker:7"};
    for (unsigned i = 0; i < 3; i++)
        start_in_jobs(&crew[i], tasks[i], OPTIONS(.jobs = (const char *[]){"worker"}, .job_count = 1));
    assert_fails(dtf_member_connect(crew[0].member, &error), DTF_INVALID_ARGUMENT, "worker:3 worker:7");
    hand_enlist(&crew[0], OPTIONS(.jobs = (const char *[]){"wroker"}, .job_count = 1));
    assert_fails(dtf_member_connect(crew[0].member, &error), DTF_INVALID_ARGUMENT, "\"wroker\"");
    crew_connect(crew, 1, 2);
    assert_fails(dtf_member_barrier(crew[1].member, "b", SHORT_MS, &error), DTF_DEADLINE_EXCEEDED,
                 "waiting for worker:7");
    crew_shut_down(crew, 1, 2);
}

static void members_that_disagree_on_who_takes_part_both_fail(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 3, 0, 0, NULL);
    crew_start(crew, 2, 1, 1, NULL);
    struct blocked_call *blocked_calls[] = {blocked_call_start(&crew[0], CONNECT, ""),
                                            blocked_call_start(&crew[1], CONNECT, "")};
    for (unsigned i = 0; i < 2; i++) {
        assert_fails(blocked_call_finish(blocked_calls[i], &error), DTF_INVALID_ARGUMENT,
                     "worker:0 says worker:0-2");
        assert_fails(blocked_call_finish(blocked_calls[i], &error), DTF_INVALID_ARGUMENT,
                     "worker:1 says worker:0-1");
    }
}

/* Another node that says it is worker:1. */
static void start_double(struct hand *hand)
{
    dtf_config *config = team_config(2, 1, NULL);
    dtf_config_set_listening(config, false);
    assert_ok(dtf_node_create(config, &hand->node, &error));
    dtf_config_free(config);
    started(hand->node);
    hand_enlist(hand, NULL);
}

static void a_task_that_connects_twice_is_refused_and_the_session_goes_on(void **state)
{
    struct hand *crew = connected(state, 2);
    dtf_member *second = NULL;
    assert_ok(dtf_member_create(crew[1].node, NULL, &second, &error));
    assert_fails(dtf_member_connect(second, &error), DTF_ALREADY_EXISTS, "worker:1 has connected twice");
    dtf_member_destroy(second);
    start_double(&crew[2]);
    assert_fails(dtf_member_connect(crew[2].member, &error), DTF_ALREADY_EXISTS,
                 "another process is worker:1");
    crew_shut_down(crew, 0, 1);
}

static void one_that_comes_first_does_not_get_the_seat_of_the_real_task(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 2, 0, 1, NULL);
    start_double(&crew[2]);
    assert_fails(dtf_member_connect(crew[2].member, &error), DTF_ALREADY_EXISTS,
                 "another process is worker:1");
    struct blocked_call *real = blocked_call_start(&crew[1], CONNECT, "");
    assert_ok(dtf_member_connect(crew[0].member, &error));
    assert_ok(blocked_call_finish(real, &error));
}

/* With nobody at the task's address, the first to come is believed. */
static void of_two_that_wait_as_one_task_one_is_refused(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 2, 0, 0, NULL);
    start_double(&crew[1]);
    start_double(&crew[2]);
    struct blocked_call *rivals[] = {blocked_call_start(&crew[1], CONNECT, ""),
                                     blocked_call_start(&crew[2], CONNECT, "")};
    assert_eventually(has_ended(&rivals[0]->outcome) || has_ended(&rivals[1]->outcome));
    bool first_lost = has_ended(&rivals[0]->outcome);
    assert_fails(blocked_call_finish(rivals[!first_lost], &error), DTF_ALREADY_EXISTS,
                 "worker:1 has connected twice");
    assert_ok(dtf_member_connect(crew[0].member, &error));
    assert_ok(blocked_call_finish(rivals[first_lost], &error));
}

static void assert_device(const dtf_topology *topology, uint32_t id, const char *task, const char *name,
                          const char *type, uint32_t local_id)
{
    const dtf_global_device *device = &topology->devices[id];
    assert_string_equal(device->task, task);
    assert_string_equal(device->name, name);
    assert_string_equal(device->type, type);
    assert_int_equal(device->local_id, local_id);
    assert_int_equal(device->global_id, id);
}

static void all_get_the_topology_with_global_ids(void **state)
{
    struct hand *crew = connected(state, 4);
    const dtf_local_device cards[] = {{"left", "GPU"}, {"right", "TPU"}};
    dtf_topology *mine = NULL;
    assert_fails(dtf_member_topology(crew[2].member, cards, 0, SHORT_MS, &mine, &error),
                 DTF_DEADLINE_EXCEEDED, "waiting for worker:0, worker:1, worker:3");
    assert_fails(dtf_member_topology(crew[2].member, cards, 1, 0, &mine, &error), DTF_INVALID_ARGUMENT,
                 "worker:2 has given other devices");
    struct blocked_call *others[] = {blocked_call_start(&crew[3], TOPOLOGY, ""),
                                     blocked_call_start(&crew[0], TOPOLOGY, "")};
    assert_ok(dtf_member_topology(crew[1].member, cards, 2, 0, &mine, &error));
    assert_ok(blocked_call_finish(others[0], &error));
    assert_ok(blocked_call_finish(others[1], &error));
    const dtf_topology *all[] = {mine, others[0]->result, others[1]->result};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        assert_int_equal(all[i]->device_count, 4);
        assert_device(all[i], 0, "worker:0", "/job:worker/replica:0/task:0/device:CPU:0", "CPU", 0);
        assert_device(all[i], 1, "worker:1", "left", "GPU", 0);
        assert_device(all[i], 2, "worker:1", "right", "TPU", 1);
        assert_device(all[i], 3, "worker:3", "/job:worker/replica:0/task:3/device:CPU:0", "CPU", 0);
    }
    free(mine);
}

static void assert_value(dtf_member *member, const char *key, const void *expected, size_t expected_size)
{
    void *value = NULL;
    size_t size = 0;
    assert_ok(dtf_member_get(member, key, 0, &value, &size, &error));
    assert_int_equal(size, expected_size);
    assert_true(memcmp(value, expected, size) == 0);
    assert_int_equal(((char *)value)[size], '\0');
    free(value);
}

static void a_get_blocks_until_the_key_is_set(void **state)
{
    struct hand *crew = connected(state, 3);
    struct blocked_call *gets[] = {blocked_call_start(&crew[1], GET, "key"),
                                   blocked_call_start(&crew[0], GET, "key")};
    assert_ok(dtf_member_set(crew[2].member, "other", "", 0, &error));
    assert_value(crew[1].member, "other", "", 0);
    assert_false(has_ended(&gets[0]->outcome));
    assert_ok(dtf_member_set(crew[2].member, "key", "a\0\xff", 3, &error));
    for (size_t i = 0; i < COUNT_OF(gets); i++) {
        assert_ok(blocked_call_finish(gets[i], &error));
        assert_int_equal(gets[i]->size, 3);
        assert_memory_equal(gets[i]->result, "a\0\xff", 3);
    }
    assert_ok(dtf_member_set(crew[0].member, "key", "new", 3, &error));
    assert_value(crew[1].member, "key", "new", 3);
}

static void a_get_times_out(void **state)
{
    struct hand *crew = connected(state, 1);
    void *value;
    assert_fails(dtf_member_get(crew[0].member, "never", SHORT_MS, &value, NULL, &error),
                 DTF_DEADLINE_EXCEEDED,
                 "get \"never\": ask worker:0: timed out waiting for the key to be set");
    assert_ok(dtf_member_set(crew[0].member, "never", "now", 3, &error));
    assert_value(crew[0].member, "never", "now", 3);
}

static void the_shortest_timeout_gets_a_key_that_is_set(void **state)
{
    struct hand *crew = connected(state, 2);
    void *value = filled(DTF_MAX_STORE_VALUE, 1);
    assert_ok(dtf_member_set(crew[0].member, "key", value, DTF_MAX_STORE_VALUE, &error));
    void *got = NULL;
    assert_ok(dtf_member_get(crew[1].member, "key", 1, &got, NULL, &error));
    assert_true(memcmp(got, value, DTF_MAX_STORE_VALUE) == 0);
    free(got);
    free(value);
}

static void the_store_belongs_to_its_session(void **state)
{
    struct hand *crew = connected(state, 2);
    uint64_t first = dtf_member_session(crew[0].member);
    assert_ok(dtf_member_set(crew[0].member, "key", "old", 3, &error));
    crew_shut_down(crew, 0, 1);
    hand_enlist(&crew[0], NULL);
    hand_enlist(&crew[1], NULL);
    crew_connect(crew, 0, 1);
    assert_int_not_equal(dtf_member_session(crew[0].member), first);
    void *value;
    assert_fails(dtf_member_get(crew[1].member, "key", SHORT_MS, &value, NULL, &error), DTF_DEADLINE_EXCEEDED,
                 "key");
}

#define ROUNDS 50

struct laps {
    struct hand *crew;
    _Atomic unsigned arrivals;
};

static dtf_code run_laps(unsigned index, void *context, dtf_error *error)
{
    struct laps *laps = context;
    dtf_code code = DTF_OK;
    for (unsigned round = 1; round <= ROUNDS && code == DTF_OK; round++) {
        laps->arrivals++;
        code = dtf_member_barrier(laps->crew[index].member, "lap", PATIENCE_MS, error);
        if (code == DTF_OK && laps->arrivals < 4 * round)
            code = error_set(error, DTF_INTERNAL, "passed round %u early", round);
    }
    return code;
}

static void a_barrier_holds_all_each_time_it_is_used(void **state)
{
    struct laps laps = {.crew = connected(state, 4)};
    team_run(4, run_laps, &laps);
}

static void a_barrier_that_times_out_names_who_is_missing(void **state)
{
    struct hand *crew = connected(state, 3);
    struct blocked_call *elsewhere = blocked_call_start(&crew[2], BARRIER, "other");
    int64_t served = call_count(crew[0].node);
    struct blocked_call *patient = blocked_call_start(&crew[1], BARRIER, "b");
    await_calls_above(crew[0].node, served);
    /* Whichever of two arrivals is second is refused, so the other is known to wait. */
    struct blocked_call *twice = blocked_call_start(&crew[1], BARRIER, "b");
    assert_eventually(has_ended(&patient->outcome) || has_ended(&twice->outcome));
    bool swapped = has_ended(&patient->outcome);
    assert_fails(blocked_call_finish(swapped ? patient : twice, &error), DTF_FAILED_PRECONDITION,
                 "already waits");
    assert_fails(dtf_member_barrier(crew[0].member, "b", SHORT_MS, &error), DTF_DEADLINE_EXCEEDED,
                 "waiting for worker:2");
    assert_fails(blocked_call_finish(swapped ? twice : patient, &error), DTF_DEADLINE_EXCEEDED,
                 "waiting for worker:2");

    struct blocked_call *again[] = {blocked_call_start(&crew[1], BARRIER, "b"),
                                    blocked_call_start(&crew[2], BARRIER, "b")};
    assert_ok(dtf_member_barrier(crew[0].member, "b", 0, &error));
    assert_ok(blocked_call_finish(again[0], &error));
    assert_ok(blocked_call_finish(again[1], &error));
    assert_false(has_ended(&elsewhere->outcome));
}

static void assert_not_usable(dtf_member *member, const char *why)
{
    void *value;
    dtf_topology *topology;
    assert_fails(dtf_member_set(member, "k", "", 0, &error), DTF_FAILED_PRECONDITION, why);
    assert_fails(dtf_member_get(member, "k", 0, &value, NULL, &error), DTF_FAILED_PRECONDITION, why);
    assert_fails(dtf_member_barrier(member, "b", 0, &error), DTF_FAILED_PRECONDITION, why);
    assert_fails(dtf_member_topology(member, NULL, 0, 0, &topology, &error), DTF_FAILED_PRECONDITION, why);
    assert_fails(dtf_member_shutdown(member, &error), DTF_FAILED_PRECONDITION, why);
}

static void a_call_in_the_wrong_state_is_refused(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 2, 0, 1, NULL);
    dtf_member *member = crew[1].member;
    assert_not_usable(member, "not connected");
    crew_connect(crew, 0, 1);
    assert_int_equal(dtf_member_state(member), DTF_MEMBER_CONNECTED);
    assert_fails(dtf_member_connect(member, &error), DTF_FAILED_PRECONDITION, "already connected");

    struct blocked_call *get = blocked_call_start(&crew[1], GET, "never");
    struct blocked_call *shutdown = blocked_call_start(&crew[1], SHUTDOWN, "");
    assert_int_equal(dtf_member_state(member), DTF_MEMBER_SHUTTING_DOWN);
    assert_not_usable(member, "shutting down");
    assert_ok(dtf_member_shutdown(crew[0].member, &error));
    assert_ok(blocked_call_finish(shutdown, &error));
    assert_fails(blocked_call_finish(get, &error), DTF_CANCELLED, "the session has shut down");

    assert_int_equal(dtf_member_state(member), DTF_MEMBER_CLOSED);
    assert_not_usable(member, "closed");
    assert_fails(dtf_member_connect(member, &error), DTF_FAILED_PRECONDITION, "closed");
    assert_false(has_ended(&crew[0].failure) || has_ended(&crew[1].failure));
}

static void a_member_needs_a_running_node_with_a_task(void **state)
{
    struct hand *crew = *state;
    dtf_member *member;
    crew[1].node = outsider();
    assert_fails(dtf_member_create(crew[1].node, NULL, &member, &error), DTF_FAILED_PRECONDITION, "no task");
    crew[0].node = node_from(true, "{\"cluster\": {\"w\": [\"%s\"]}, \"task\": \"w:0\"}", team_address(0));
    hand_enlist(&crew[0], NULL);
    assert_fails(dtf_member_connect(crew[0].member, &error), DTF_FAILED_PRECONDITION, "dtf_node_start");
    dtf_node_stop(crew[0].node);
    assert_fails(dtf_member_create(crew[0].node, NULL, &member, &error), DTF_FAILED_PRECONDITION, "stopped");
}

static void a_shutdown_that_times_out_fails_the_session(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 2, 0, 1, OPTIONS(.shutdown_timeout_ms = SHORT_MS));
    crew_connect(crew, 0, 1);
    assert_fails(dtf_member_shutdown(crew[0].member, &error), DTF_DEADLINE_EXCEEDED, "without worker:1");
    assert_int_equal(dtf_member_state(crew[0].member), DTF_MEMBER_CLOSED);
    assert_fails(await(&crew[1].failure, &error), DTF_DEADLINE_EXCEEDED, "without worker:1");
    assert_false(has_ended(&crew[0].failure));
}

static void by_option_destroying_a_member_shuts_down(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 2, 0, 1, OPTIONS(.shutdown_on_destroy = true));
    crew_connect(crew, 0, 1);
    struct blocked_call *shutdown = blocked_call_start(&crew[0], SHUTDOWN, "");
    dtf_member_destroy(crew[1].member);
    assert_ok(blocked_call_finish(shutdown, &error));
}

static void otherwise_it_leaves_and_fails_the_others(void **state)
{
    struct hand *crew = connected(state, 2);
    struct blocked_call *own = blocked_call_start(&crew[1], GET, "never");
    dtf_member_destroy(crew[1].member);
    assert_fails(blocked_call_finish(own, &error), DTF_CANCELLED, "destroyed");
    assert_fails(await(&crew[0].failure, &error), DTF_ABORTED, "worker:1 left without shutting down");
    assert_true(crew[0].reported);
    assert_not_usable(crew[0].member, "worker:1 left");
    dtf_node_stop(crew[1].node);
    assert_false(has_ended(&crew[1].failure));
}

static void stopping_or_destroying_a_node_ends_its_blocked_calls(void **state)
{
    struct hand *crew = connected(state, 3);
    struct blocked_call *blocked[] = {
        blocked_call_start(&crew[1], GET, "never"), blocked_call_start(&crew[1], BARRIER, "b"),
        blocked_call_start(&crew[1], TOPOLOGY, ""), blocked_call_start(&crew[2], GET, "never"),
        blocked_call_start(&crew[2], SHUTDOWN, "")};
    dtf_node_stop(crew[1].node);
    assert_int_equal(dtf_member_state(crew[1].member), DTF_MEMBER_CLOSED);
    dtf_member_destroy(crew[1].member);
    dtf_node_destroy(crew[2].node);
    crew[2].node = NULL;
    for (size_t i = 0; i < COUNT_OF(blocked); i++)
        assert_fails(blocked_call_finish(blocked[i], &error), DTF_CANCELLED, "this node has stopped");
    assert_false(has_ended(&crew[1].failure) || has_ended(&crew[2].failure));
}

static void a_blocked_connect_ends_with_its_member_or_node(void **state)
{
    struct hand *crew = *state;
    crew_start(crew, 3, 1, 2, NULL);
    struct blocked_call *connects[] = {blocked_call_start(&crew[1], CONNECT, ""),
                                       blocked_call_start(&crew[2], CONNECT, "")};
    assert_fails(dtf_member_connect(crew[1].member, &error), DTF_FAILED_PRECONDITION, "already connecting");
    dtf_member_destroy(crew[1].member);
    dtf_node_stop(crew[2].node);
    assert_fails(blocked_call_finish(connects[0], &error), DTF_CANCELLED, "destroyed");
    assert_fails(blocked_call_finish(connects[1], &error), DTF_CANCELLED, "stopped");
}

static void a_task_that_leaves_the_cluster_fails_the_session(void **state)
{
    struct hand *crew = connected(state, 3);
    dtf_config *config = team_config(2, 0, NULL);
    assert_ok(dtf_node_update_cluster(crew[0].node, config, NULL, &error));
    dtf_config_free(config);
    for (unsigned i = 0; i < 3; i++)
        assert_fails(await(&crew[i].failure, &error), DTF_UNAVAILABLE, "worker:2");
}

static void keys_and_values_have_limits(void **state)
{
    dtf_member *member = connected(state, 1)->member;
    char key[DTF_MAX_STORE_KEY + 2] = "";
    void *got;
    assert_fails(dtf_member_set(member, key, "", 0, &error), DTF_INVALID_ARGUMENT, "1 to 4096");
    memset(key, 'k', DTF_MAX_STORE_KEY + 1);
    assert_fails(dtf_member_set(member, key, "", 0, &error), DTF_INVALID_ARGUMENT, "1 to 4096");
    assert_fails(dtf_member_get(member, key, 0, &got, NULL, &error), DTF_INVALID_ARGUMENT, "1 to 4096");
    assert_fails(dtf_member_barrier(member, key, 0, &error), DTF_INVALID_ARGUMENT, "1 to 4096");
    key[DTF_MAX_STORE_KEY] = '\0';
    void *value = filled(DTF_MAX_STORE_VALUE + 1, 1);
    assert_fails(dtf_member_set(member, key, value, DTF_MAX_STORE_VALUE + 1, &error), DTF_INVALID_ARGUMENT,
                 "the limit is 8388608");
    assert_ok(dtf_member_set(member, key, value, DTF_MAX_STORE_VALUE, &error));
    assert_value(member, key, value, DTF_MAX_STORE_VALUE);
    assert_ok(dtf_member_barrier(member, key, 0, &error));
    free(value);
}

static void a_full_store_refuses_a_set_and_goes_on(void **state)
{
    dtf_member *member = connected(state, 1)->member;
    char key[4];
    size_t size = DTF_MAX_STORE_VALUE - strlen("00");
    void *value = filled(size, 2);
    for (unsigned i = 0; i < DTF_MAX_STORE_BYTES / DTF_MAX_STORE_VALUE; i++) {
        snprintf(key, sizeof key, "%02u", i);
        assert_ok(dtf_member_set(member, key, value, size, &error));
    }
    free(value);
    assert_fails(dtf_member_set(member, "k", "", 0, &error), DTF_RESOURCE_EXHAUSTED, "268435456 bytes");
    assert_ok(dtf_member_set(member, "00", "", 0, &error));
    assert_ok(dtf_member_set(member, "k", "v", 1, &error));
    assert_value(member, "k", "v", 1);
}

static void a_member_waits_at_a_limited_number_of_barriers(void **state)
{
    struct hand *crew = connected(state, 2);
    struct blocked_call *waits[DTF_MAX_BARRIERS];
    for (unsigned i = 0; i < DTF_MAX_BARRIERS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%u", i);
        waits[i] = blocked_call_start(&crew[1], BARRIER, name);
    }
    assert_fails(dtf_member_barrier(crew[1].member, "more", 0, &error), DTF_RESOURCE_EXHAUSTED,
                 "32 barriers");
    for (unsigned i = 0; i < DTF_MAX_BARRIERS; i++) {
        assert_ok(dtf_member_barrier(crew[0].member, waits[i]->name, 0, &error));
        assert_ok(blocked_call_finish(waits[i], &error));
    }
}

static void a_members_devices_have_limits(void **state)
{
    dtf_member *member = connected(state, 1)->member;
    char text[DTF_MAX_DEVICE_NAME + 2] = "";
    memset(text, 'd', DTF_MAX_DEVICE_NAME + 1);
    const char *type = text + sizeof text - 1 - DTF_MAX_DEVICE_TYPE;
    dtf_topology *topology = NULL;
    const dtf_local_device wrong[] = {{text, type}, {text + 1, type - 1}, {"", type}, {"name", NULL}};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_fails(dtf_member_topology(member, &wrong[i], 1, 0, &topology, &error), DTF_INVALID_ARGUMENT,
                     "device 0 needs");
    dtf_local_device devices[DTF_MAX_LOCAL_DEVICES + 1];
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        devices[i] = (dtf_local_device){text + 1, type};
    assert_fails(dtf_member_topology(member, devices, COUNT_OF(devices), 0, &topology, &error),
                 DTF_INVALID_ARGUMENT, "1024 devices");
    assert_ok(dtf_member_topology(member, devices, DTF_MAX_LOCAL_DEVICES, 0, &topology, &error));
    assert_int_equal(topology->device_count, DTF_MAX_LOCAL_DEVICES);
    free(topology);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        crew_test(connect_waits_for_all_and_gives_one_session),
        crew_test(connect_waits_for_a_coordinator_that_is_not_up),
        crew_test(a_connect_that_times_out_names_who_is_missing),
        crew_test(the_coordinator_can_be_any_task),
        crew_test(only_the_chosen_jobs_take_part),
        crew_test(members_that_disagree_on_who_takes_part_both_fail),
        crew_test(a_task_that_connects_twice_is_refused_and_the_session_goes_on),
        crew_test(of_two_that_wait_as_one_task_one_is_refused),
        crew_test(one_that_comes_first_does_not_get_the_seat_of_the_real_task),
        crew_test(all_get_the_topology_with_global_ids),
        crew_test(a_get_blocks_until_the_key_is_set),
        crew_test(a_get_times_out),
        crew_test(the_shortest_timeout_gets_a_key_that_is_set),
        crew_test(the_store_belongs_to_its_session),
        crew_test(a_barrier_holds_all_each_time_it_is_used),
        crew_test(a_barrier_that_times_out_names_who_is_missing),
        crew_test(a_call_in_the_wrong_state_is_refused),
        crew_test(a_member_needs_a_running_node_with_a_task),
        crew_test(a_shutdown_that_times_out_fails_the_session),
        crew_test(by_option_destroying_a_member_shuts_down),
        crew_test(otherwise_it_leaves_and_fails_the_others),
        crew_test(stopping_or_destroying_a_node_ends_its_blocked_calls),
        crew_test(a_blocked_connect_ends_with_its_member_or_node),
        crew_test(a_task_that_leaves_the_cluster_fails_the_session),
        crew_test(keys_and_values_have_limits),
        crew_test(a_full_store_refuses_a_set_and_goes_on),
        crew_test(a_member_waits_at_a_limited_number_of_barriers),
        crew_test(a_members_devices_have_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
