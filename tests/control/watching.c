/* The statistics and the log, through the public API. */
#include "base/clock.h"
#include "tests/control/fixture.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_LOG (64 * KIB)
#define MANY 40
#define LISTED 16
#define FORGED "a\ndtf: warning: \x1b[2J\xc2\x9b\xe2\x80\xa8\xff\xc3\xa9"

static const int64_t one = 1;
static bool over_plugin;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char log_text[MAX_LOG]; /* Each line after its level's number. */

static void keep_line(void *context, dtf_log_level level, const char *line)
{
    char *text = context;
    pthread_mutex_lock(&log_lock);
    size_t used = strlen(text);
    snprintf(text + used, MAX_LOG - used, "%d %s\n", level, line);
    pthread_mutex_unlock(&log_lock);
}

static unsigned times_logged(const char *part)
{
    unsigned count = 0;
    pthread_mutex_lock(&log_lock);
    for (const char *at = log_text; (at = strstr(at, part)); at++)
        count++;
    pthread_mutex_unlock(&log_lock);
    return count;
}

static json_t *stats_of(dtf_node *node)
{
    char *text = NULL;
    assert_ok(dtf_stats_json(node, NULL, 0, &text, &error));
    json_t *stats = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    free(text);
    assert_non_null(stats);
    return stats;
}

static json_t *item_of(const json_t *stats, const char *list, size_t index, const char *member)
{
    json_t *value = json_object_get(json_array_get(json_object_get(stats, list), index), member);
    assert_non_null(value);
    return value;
}

static void send_byte(struct pair *pair, const char *name, struct outcome *sent)
{
    static char byte;
    dtf_tensor tensor = byte_tensor(&byte, &one);
    assert_ok(dtf_send_async(pair->ps, TO("worker:0", .name = name), &tensor, on_done, sent, NULL, &error));
}

static void move_byte(struct pair *pair)
{
    struct outcome sent = {0};
    char byte;
    send_byte(pair, "byte", &sent);
    assert_ok(dtf_recv_buf(pair->worker, FROM("ps:0", .name = "byte", .timeout_ms = PATIENCE_MS), &byte, 1,
                           &error));
    assert_ok(await(&sent, &error));
}

static void time_out(dtf_node *node, const char *name)
{
    dtf_tensor *tensor;
    assert_fails(dtf_recv_tensor(node, FROM("ps:0", .name = name, .timeout_ms = 1), &tensor, &error),
                 DTF_DEADLINE_EXCEEDED, "ps:0");
}

static void the_oldest_pending_receives_are_listed_first(void **state)
{
    struct pair *pair = *state;
    struct outcome outcomes[MANY] = {0};
    uint64_t began = clock_now();
    for (int i = 0; i < MANY; i++) {
        assert_ok(dtf_recv_tensor_async(pair->worker, FROM("ps:0", .name = "late", .step = i - 1), on_tensor,
                                        &outcomes[i], &outcomes[i].operation, &error));
    }
    dtf_cancel(pair->worker, outcomes[1].operation);
    assert_int_equal(await(&outcomes[1], NULL), DTF_CANCELLED);
    /* Ages the receives. The upper bound below is measured, so it holds on a machine of any speed. */
    sleep_ms(20);

    json_t *stats = stats_of(pair->worker);
    assert_int_equal(json_integer_value(json_object_get(stats, "pending_receives")), MANY - 1);
    assert_int_equal(json_array_size(json_object_get(stats, "oldest_pending")), LISTED);
    for (size_t i = 0; i < LISTED; i++) {
        assert_int_equal(json_integer_value(item_of(stats, "oldest_pending", i, "step")),
                         i ? (int64_t)i : -1);
        assert_string_equal(json_string_value(item_of(stats, "oldest_pending", i, "name")), "late");
        assert_string_equal(json_string_value(item_of(stats, "oldest_pending", i, "peer")), "ps:0");
        assert_in_range(json_integer_value(item_of(stats, "oldest_pending", i, "age_ms")), 20,
                        (clock_now() - began) / NS_PER_MS);
    }
    json_decref(stats);

    move_byte(pair);
    for (int i = 0; i < MANY; i++) {
        dtf_cancel(pair->worker, outcomes[i].operation);
        assert_int_equal(await(&outcomes[i], NULL), DTF_CANCELLED);
    }
    assert_int_equal(counter(pair->worker, NULL, "pending_receives"), 0);
    assert_int_equal(counter(pair->worker, "ps:0", "errors"), 0);
}

static bool a_new_receive_is_younger(dtf_node *node)
{
    static struct outcome later;
    later = (struct outcome){0};
    assert_ok(dtf_recv_tensor_async(node, FROM("ps:0", .name = "later"), on_tensor, &later, &later.operation,
                                    &error));
    json_t *stats = stats_of(node);
    bool younger = json_integer_value(item_of(stats, "oldest_pending", 1, "age_ms")) <
                   json_integer_value(item_of(stats, "oldest_pending", 0, "age_ms"));
    json_decref(stats);
    dtf_cancel(node, later.operation);
    await(&later, NULL);
    return younger;
}

static void a_later_receive_is_younger(void **state)
{
    struct pair *pair = *state;
    static struct outcome first;
    assert_ok(
        dtf_recv_tensor_async(pair->worker, FROM("ps:0", .name = "first"), on_tensor, &first, NULL, &error));
    assert_eventually(a_new_receive_is_younger(pair->worker));
}

static void each_fetch_is_timed_and_the_totals_outlast_the_session(void **state)
{
    struct pair *pair = *state;
    struct outcome slow = {0}, sent = {0};
    char byte;
    uint64_t began = clock_now();
    move_byte(pair);
    assert_ok(dtf_recv_buf_async(pair->worker, FROM("ps:0", .name = "slow"), &byte, 1, on_done, &slow, NULL,
                                 &error));
    /* Once this is done, the plugin has begun the one before. */
    move_byte(pair);
    /* Makes that fetch slow. The upper bound below is measured, so it holds on a machine of any speed. */
    sleep_ms(40);
    move_byte(pair);
    send_byte(pair, "slow", &sent);
    assert_ok(await(&slow, &error));
    assert_ok(await(&sent, &error));
    time_out(pair->worker, "never");
    dtf_node_stop(pair->worker);

    json_t *stats = stats_of(pair->worker);
    json_t *latency = item_of(stats, "peers", 0, "latency"), *bucket;
    int64_t count = 0, least_us = 0, most_us = 0;
    size_t i;
    json_array_foreach(json_object_get(latency, "buckets"), i, bucket) {
        count += json_integer_value(bucket);
        least_us += json_integer_value(bucket) << i >> 1;
        most_us += json_integer_value(bucket) << i;
    }
    int64_t sum_us = json_integer_value(json_object_get(latency, "sum_us"));
    assert_int_equal(count, 4);
    assert_in_range(sum_us, least_us, most_us);
    assert_in_range(sum_us, 40000, 2 * (clock_now() - began) / NS_PER_US);
    assert_int_equal(json_integer_value(item_of(stats, "peers", 0, "errors")), 1);
    assert_int_equal(json_integer_value(item_of(stats, "peers", 0, "sessions")), 0);
    assert_contains(json_string_value(item_of(stats, "peers", 0, "last_error")), "\"never\"");
    json_decref(stats);
}

/* Runs two nodes from start to end, so that all their lines are out. */
static void run_with_log(const char *level)
{
    log_text[0] = '\0';
    dtf_set_log(keep_line, log_text);
    setenv("DTF_LOG", level, 1);
    void *pair;
    pair_setup(&pair);
    move_byte(pair);
    move_byte(pair);
    time_out(((struct pair *)pair)->worker, FORGED);
    pair_teardown(&pair);
    unsetenv("DTF_LOG");
    dtf_set_log(NULL, NULL);
}

static void by_default_each_end_says_one_line(void **state)
{
    (void)state;
    run_with_log("");
    assert_int_equal(times_logged("\n"), over_plugin ? 2 : 0);
    assert_int_equal(times_logged("2 worker:0 connected to ps:0 over "), over_plugin);
    assert_int_equal(times_logged("2 ps:0 connected to worker:0 over "), over_plugin);
    run_with_log("WARNING");
    assert_string_equal(log_text, "");
}

static void a_name_cannot_forge_a_line(void **state)
{
    (void)state;
    run_with_log("debug");
    assert_contains(log_text, "3 worker:0 failed to receive: receive "
                              "\"a dtf: warning:  [2J\\xc2\\x9b\\xe2\\x80\\xa8\\xff\xc3\xa9\"");
    assert_int_equal(times_logged("3 worker:0 offers "), over_plugin);
}

static void a_fallback_is_one_warning_and_one_count(void **state)
{
    struct pair *pair = *state;
    log_text[0] = '\0';
    dtf_set_log(keep_line, log_text);
    dtf_node *plain = started(node_from(true, "{\"cluster\": {\"ps\": [\"127.0.0.1:0\"]},"
                                              "\"task\": {\"type\": \"ps\", \"index\": 0}}"));
    dtf_node *client = started(node_from(false, "{\"rpc_layer\": \"grpc+shm\"}"));
    const char *address = dtf_node_address(plain);
    for (int i = 0; i < 2; i++) {
        dtf_tensor *tensor;
        assert_fails(
            dtf_recv_tensor(client, FROM(address, .name = "absent", .published_only = true), &tensor, &error),
            DTF_NOT_FOUND, "absent");
    }
    assert_int_equal(counter(client, address, "fallbacks"), 1);
    assert_int_equal(counter(client, address, "errors"), 2);
    assert_int_equal(times_logged("1 payloads from 127.0.0.1"), 1);
    dtf_node_destroy(client);
    dtf_node_destroy(plain);

    dtf_set_log(NULL, NULL);
    move_byte(pair);
    assert_int_equal(times_logged("\n"), 1);
}

int main(int argc, char **argv)
{
    pair_use_transport(argc, argv);
    over_plugin = argc > 1;
    unsetenv("DTF_LOG");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_oldest_pending_receives_are_listed_first, pair_setup,
                                        pair_teardown),
        cmocka_unit_test_setup_teardown(a_later_receive_is_younger, pair_setup, pair_teardown),
        cmocka_unit_test_setup_teardown(each_fetch_is_timed_and_the_totals_outlast_the_session, pair_setup,
                                        pair_teardown),
        cmocka_unit_test(by_default_each_end_says_one_line),
        cmocka_unit_test(a_name_cannot_forge_a_line),
        cmocka_unit_test_setup_teardown(a_fallback_is_one_warning_and_one_count, pair_setup, pair_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
