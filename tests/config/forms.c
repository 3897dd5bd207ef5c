/* Configs as people write them, through nodes that run. */
#include "tests/control/team.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CLEAN                                                                                                \
    "{'cluster': {'chief': ['h:1'], 'worker': ['h:2', '@']}, 'task': {'type': 'worker', 'index': 1}}"

/* From a file in which ' stands for " and @ for an address that is free. */
static dtf_code read_form(const char *form, dtf_config **config, dtf_error *error)
{
    char path[] = "/tmp/dtf-config-XXXXXX";
    int fd = mkstemp(path);
    assert_true(fd >= 0);
    for (const char *c = form; *c; c++) {
        if (*c == '@')
            dprintf(fd, "%s", team_address(0));
        else
            dprintf(fd, "%c", *c == '\'' ? '"' : *c);
    }
    close(fd);
    dtf_code code = dtf_config_read(path, config, error);
    unlink(path);
    return code;
}

static dtf_node *start_form(const char *form, bool listening)
{
    dtf_config *config = NULL;
    dtf_node *node = NULL;
    assert_ok(read_form(form, &config, &error));
    dtf_config_set_listening(config, listening);
    assert_ok(dtf_node_create(config, &node, &error));
    dtf_config_free(config);
    return started(node);
}

/* `server` must be `task` at the free address, and `caller` must find it by that name. Destroys both. */
static void assert_serves(dtf_node *server, dtf_node *caller, const char *task)
{
    static const int64_t length = 5;
    char sent[] = "hello";
    char received[sizeof sent] = "";
    dtf_tensor tensor = byte_tensor(sent, &length);
    assert_string_equal(dtf_node_task(server), task);
    assert_string_equal(dtf_node_address(server), team_address(0));
    assert_ok(dtf_publish(server, "greeting", &tensor, &error));
    assert_ok(dtf_recv_buf(caller, FROM(task, .name = "greeting", .timeout_ms = PATIENCE_MS), received,
                           (size_t)length, &error));
    assert_string_equal(received, sent);
    dtf_node_destroy(caller);
    dtf_node_destroy(server);
}

static void assert_same_as_clean(const char *form)
{
    assert_serves(start_form(form, true), start_form(CLEAN, false), "worker:1");
    assert_serves(start_form(CLEAN, true), start_form(form, false), "worker:1");
}

static void a_byte_order_mark_is_skipped(void **state)
{
    (void)state;
    assert_same_as_clean("\xef\xbb\xbf" CLEAN);
}

static void lines_may_end_in_crlf(void **state)
{
    (void)state;
    assert_same_as_clean(
        "{\r\n'cluster': {'worker': ['h:2',\r\n'@']},\r\n'task': {'type': 'worker', 'index': 1}\r\n}\r\n");
}

static void an_index_may_be_a_string(void **state)
{
    (void)state;
    assert_same_as_clean("{'cluster': {'worker': ['h:2', '@']}, 'task': {'type': 'worker', 'index': '1'}}");
}

static void a_job_may_be_a_sparse_map(void **state)
{
    (void)state;
    assert_same_as_clean(
        "{'cluster': {'worker': {'7': 'h:2', '1': '@'}}, 'task': {'type': 'worker', 'index': 1}}");
}

static void spaces_around_an_address_are_dropped(void **state)
{
    (void)state;
    assert_same_as_clean(
        "{'cluster': {'worker': ['h:2', ' @\\t ']}, 'task': {'type': 'worker', 'index': 1}}");
}

static void an_evaluator_outside_the_cluster_receives_from_the_chief(void **state)
{
    (void)state;
    dtf_node *chief =
        start_form("{'cluster': {'chief': ['@']}, 'task': {'type': 'chief', 'index': 0}}", true);
    dtf_node *evaluator =
        start_form("{'cluster': {'chief': ['@']}, 'task': {'type': 'evaluator', 'index': 0}}", true);
    assert_string_equal(dtf_node_task(evaluator), "evaluator:0");
    assert_null(dtf_node_address(evaluator));
    assert_serves(chief, evaluator, "chief:0");
}

static void an_evaluator_inside_the_cluster_listens(void **state)
{
    (void)state;
    static const char form[] =
        "{'cluster': {'chief': ['h:1'], 'evaluator': ['@']}, 'task': {'type': 'evaluator'}}";
    assert_serves(start_form(form, true), start_form(form, false), "evaluator:0");
}

static void what_is_ambiguous_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'cluster': {'worker': {'1': 'h:1', '01': 'h:2'}}}", "task worker:1 is defined twice"},
        {"{'cluster': {'worker': {'1': 'h:1', ' 1': 'h:2'}}}", "task worker:1 is defined twice"},
        {"{'cluster': {'worker': ['h:1'], 'worker': ['h:2']}}",
         "defined twice (duplicate object key near '\"worker\"')"},
        {"{'cluster': {'worker': ['h:1'], 'worker ': ['h:2']}}", "job \"worker\" is defined twice"},
        {"{'cluster': {'worker': ['h:1', 'h:2']}, 'task': {'type': 'worker'}}", "has no \"index\""},
        {"{'cluster': {'worker': {'3': 'h:1'}}, 'task': 'worker:0'}", "that job has only worker:3"},
        {"{'cluster': {'worker': ['h:1']}, 'task': {'type': 'chief'}}",
         "job \"chief\" is not in the cluster"}};
    dtf_config *config = NULL;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(read_form(cases[i][0], &config, &error), DTF_INVALID_ARGUMENT, cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_byte_order_mark_is_skipped),
        cmocka_unit_test(lines_may_end_in_crlf),
        cmocka_unit_test(an_index_may_be_a_string),
        cmocka_unit_test(a_job_may_be_a_sparse_map),
        cmocka_unit_test(spaces_around_an_address_are_dropped),
        cmocka_unit_test(an_evaluator_outside_the_cluster_receives_from_the_chief),
        cmocka_unit_test(an_evaluator_inside_the_cluster_listens),
        cmocka_unit_test(what_is_ambiguous_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
