#include "control/config/config.h"

#include "base/macros.h"
#include "tests/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CLUSTER "'cluster': {'ps': ['h:1'], 'worker': ['a:2', 'b:3']}"

static dtf_config *config;

static int free_config(void **unused)
{
    (void)unused;
    dtf_config_free(config);
    config = NULL;
    return 0;
}

/* Single quotes stand for double ones. */
static dtf_code try_parse(const char *text, dtf_error *error)
{
    char json[1024];
    snprintf(json, sizeof json, "%s", text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    free_config(NULL);
    return dtf_config_parse(json, strlen(json), &config, error);
}

static void parse(const char *text)
{
    dtf_error error;
    if (try_parse(text, &error) != DTF_OK)
        fail_msg("%s: %s", text, error.message);
}

static const struct router_transport *transports_of(size_t expected_count)
{
    size_t count;
    const struct router_transport *transports = config_transports(config, &count);
    assert_int_equal(count, expected_count);
    return transports;
}

static void a_plain_tf_config_listens_and_has_no_transports(void **state)
{
    (void)state;
    parse("{" CLUSTER ", 'task': {'type': 'worker', 'index': 1}}");
    size_t count;
    const struct config_task *tasks = config_tasks(config, &count);
    assert_int_equal(count, 3);
    assert_ptr_equal(config_self(config), &tasks[2]);
    assert_string_equal(tasks[2].name, "worker:1");
    assert_string_equal(config_listen_host(config), "b");
    assert_int_equal(tasks[2].port, 3);
    assert_true(config_listening(config) && config_fallback(config));
    assert_int_equal(config_check(config, NULL), DTF_OK);
    transports_of(0);
}

static void other_spellings_give_the_same_result(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "\xef\xbb\xbf{" CLUSTER ",\r\n'task': {'type': 'worker', 'index': 1}}\r\n",
        "{" CLUSTER ", 'task': {'type': ' worker ', 'index': '1'}}",
        "{" CLUSTER ", 'task': {'type': 'worker', 'index': 1.0}, 'rpc_layer': null}",
        "{" CLUSTER ", 'task': 'worker:1'}",
        "{'cluster': {'worker': {'7': 'c:9', '1': ' b:3\\t\xc2\xa0'}}, 'task': {'type': 'worker', 'index': "
        "1}}",
        "{'cluster': {'worker': {'1': 'b:3'}}, 'task': {'type': 'worker'}}",
        "{" CLUSTER
        ", 'task': {'type': 'worker', 'index': 1, 'trial': '3', 'cloud': 'x'}, 'environment': 'cloud',"
        "'job': {'args': []}, 'session_master': '', 'eval_session_master': '', 'model_dir': '', 'service': "
        "{}}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        parse(texts[i]);
        assert_string_equal(config_self(config)->name, "worker:1");
        assert_string_equal(config_self(config)->address, "b:3");
    }
}

static void utf16_is_read_in_either_byte_order(void **state)
{
    (void)state;
    static const uint16_t text[] = u"\ufeff{\"cluster\": {\"p\u00e9\": [\"h:1\"]}}";
    uint16_t units[COUNT_OF(text) - 1];
    for (int swapped = 0; swapped < 2; swapped++) {
        for (size_t i = 0; i < COUNT_OF(units); i++)
            units[i] = swapped ? __builtin_bswap16(text[i]) : text[i];
        free_config(NULL);
        assert_int_equal(dtf_config_parse((const char *)units, sizeof units, &config, NULL), DTF_OK);
        assert_non_null(config_find_task(config, "p\u00e9:0", NULL));
    }
}

static void each_fault_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {" \n", "it is empty"},
        {"[]", "must be a JSON object"},
        {"{\n  'cluster': {,\n}", "line 2, column 15"},
        {"{'retries': 1,\n}", "remove the comma before it"},
        {"{'transports': ['a', ]}", "remove the comma before it"},
        {"// Ours\n{}", "JSON has no comments"},
        {"{'falback': false}", "unknown key \"falback\"; did you mean \"fallback\"?"},
        {"{'task': {'idnex': 0}}", "did you mean \"index\"?"},
        {"{" CLUSTER ", 'task': 'chief:0'}", "job \"chief\" is not in the cluster, which has ps, worker"},
        {"{" CLUSTER ", 'task': 'worker:2'}", "worker:2 is not in the cluster"},
        {"{" CLUSTER ", 'task': {'type': 'worker'}}", "has no \"index\""},
        {"{" CLUSTER ", 'task': {'index': 0}}", "has no \"type\""},
        {"{" CLUSTER ", 'task': {'type': 'ps', 'index': -1}}", "a whole number from 0, not -1"},
        {"{" CLUSTER ", 'task': {'type': 'ps', 'index': 0.5}}", "not 0.5"},
        {"{'cluster': {'ps': {'0': 'a:1', '00': 'b:1'}}}", "task ps:0 is defined twice"},
        {"{'cluster': {'ps': {'0': 'a:1', '0': 'b:1'}}}", "defined twice"},
        {"{'cluster': {'ps': {'first': 'a:1'}}}", "\"first\" is no task index"},
        {"{'cluster': {'ps': 'a:1'}}", "must be a list of addresses"},
        {"{'cluster': {'a/b': []}}", "job \"a/b\""},
        {"{'cluster': {'ps': [2222]}}", "task ps:0: its address must be"},
        {"{'cluster': {'ps': ['host']}}", "task ps:0: address \"host\" has no valid port"},
        {"{'cluster': {'ps': ['host:65536']}}", "no valid port"},
        {"{'cluster': {'ps': ['[::1]']}}", "no valid port"},
        {"{'cluster': {'ps': [':1']}}", "has no host"},
        {"{'cluster': {'ps': ['a:1,b:1']}}", "no valid host"},
        {"{'cluster': {'ps': ['::1:2222']}}", "needs brackets"},
        {"{'cluster': {'ps': ['grpc://a:1']}}", "scheme"},
        {"{'rpc_layer': 'grpc+verbs'}", "no plugin serves the protocol \"grpc+verbs\""},
        {"{'transports': {}}", "must be a list"},
        {"{'transports': [{'devices': []}]}", "has no \"plugin\""},
        {"{'transports': [{'plugin': 'p', 'devices': [['a']]}]}", "option \"devices\""},
        {"{'rpc_layer': 'grpc+rdma', 'fallback': 'never'}", "true or false, not \"never\""},
        {"{'fallback': false}", "no transport is named"},
        {"{'retries': -1}", "\"retries\" must be a whole number from 0 to 1000, not -1"},
        {"{'retries': 1001}", "not 1001"},
        {"{'retries': true}", "not true"},
        {"{" CLUSTER ", 'coordinator': 'ps:1'}", "\"coordinator\": task ps:1 is not in the cluster"},
        {"{" CLUSTER ", 'coordinator': 'evaluator:0'}", "job \"evaluator\" is not in the cluster"},
        {"{" CLUSTER ", 'coordinator': 'ps'}", "write JOB:INDEX"},
        {"{" CLUSTER ", 'coordinator': 0}", "\"coordinator\" must be a task"},
        {"{'peer_timeout_ms': 99}", "\"peer_timeout_ms\" must be a whole number from 100 to"},
        {"{'admit': 'everyone'}", "\"admit\" can only be \"anyone\""},
        {"{'admit': true}", "\"admit\" can only be \"anyone\""},
        {"{'token_file': ' '}", "\"token_file\" is empty"},
        {"{'token_file': true}", "\"token_file\" must be the path of a file"},
        {"{'tls': true}", "\"tls\" must be {"},
        {"{'tls': {}}", "\"ca\" in \"tls\" is missing"},
        {"{'tls': {'ca': 'a', 'certificate': 'c'}}", "\"key\" in \"tls\" is missing"},
        {"{'tls': {'ca': 1}}", "\"ca\" in \"tls\" must be a string"},
        {"{'tls': {'certifcate': 'c'}}", "did you mean \"certificate\"?"},
        {"{'tls': {'ca': 'a', 'certificate': 'c', 'key': 'k', 'server_name': 'h:1'}}", "without a port"},
        {"{'listen': '0.0.0.0:2222'}", "without a port"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        dtf_error error;
        assert_int_equal(try_parse(cases[i][0], &error), DTF_INVALID_ARGUMENT);
        assert_contains(error.message, cases[i][1]);
        assert_int_equal(try_parse(cases[i][0], NULL), DTF_INVALID_ARGUMENT);
    }
    static const char python[] = "{'retries': 1}";
    dtf_error error;
    assert_int_equal(dtf_config_parse(python, strlen(python), &config, &error), DTF_INVALID_ARGUMENT);
    assert_contains(error.message, "strings take double quotes");
}

static void the_coordinator_does_not_depend_on_the_order_of_jobs(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{" CLUSTER "}", "ps:0"},
        {"{'cluster': {'worker': ['a:2'], 'ps': ['h:1']}}", "ps:0"},
        {"{'cluster': {'evaluator': ['h:1'], 'worker': ['a:2']}}", "worker:0"},
        {"{'cluster': {'worker': ['a:2'], 'evaluator': ['h:1']}}", "worker:0"},
        {"{'cluster': {'evaluator': ['h:1']}}", "evaluator:0"},
        {"{'cluster': {'ps': [], 'worker': {'7': 'a:2', '3': 'b:3'}}}", "worker:3"},
        {"{'coordinator': ' worker:1 ', " CLUSTER "}", "worker:1"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        parse(cases[i][0]);
        assert_string_equal(config_coordinator(config)->name, cases[i][1]);
    }
    parse("{}");
    assert_null(config_coordinator(config));
}

static void calls_are_retried_only_if_the_config_says_so(void **state)
{
    (void)state;
    parse("{}");
    assert_int_equal(config_retries(config), 0);
    parse("{'retries': 1000}");
    assert_int_equal(config_retries(config), 1000);
    parse("{'retries': '3'}");
    assert_int_equal(config_retries(config), 3);
}

static void ipv6_literals_and_port_zero_work(void **state)
{
    (void)state;
    parse("{'cluster': {'ps': ['[fe80::1%ib0]:0']}, 'task': 'ps:0', 'listen': '[::]'}");
    assert_string_equal(config_self(config)->address, "[fe80::1%ib0]:0");
    assert_string_equal(config_self(config)->host, "fe80::1%ib0");
    assert_int_equal(config_self(config)->port, 0);
    assert_string_equal(config_listen_host(config), "::");
}

static void rpc_layer_is_short_for_plugins(void **state)
{
    (void)state;
    parse("{'rpc_layer': 'grpc+rdma'}");
    assert_string_equal(transports_of(1)->plugin, "libdtf_rdma.so");
    parse("{'rpc_layer': 'grpc+shm'}");
    assert_string_equal(transports_of(1)->plugin, "libdtf_shm.so");
    parse("{'rpc_layer': 'grpc+auto'}");
    assert_string_equal(transports_of(2)[0].plugin, "libdtf_shm.so");
    assert_string_equal(transports_of(2)[1].plugin, "libdtf_rdma.so");
    parse("{'rpc_layer': 'grpc'}");
    transports_of(0);
}

static void plugin_options_become_strings(void **state)
{
    (void)state;
    parse("{'rpc_layer': 'grpc+shm', 'fallback': false, 'transports': ["
          "{'devices': ['a', 'b'], 'plugin': 'one.so', 'depth': 64.0, 'on': true, 'unset': null, 'x': 0.1}, "
          "'two.so']}");
    const struct router_transport *transports = transports_of(2);
    static const dtf_option expected[] = {{"devices", "a,b"}, {"depth", "64"}, {"on", "true"}, {"x", "0.1"}};
    assert_int_equal(transports[0].option_count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_string_equal(transports[0].options[i].key, expected[i].key);
        assert_string_equal(transports[0].options[i].value, expected[i].value);
    }
    assert_string_equal(transports[1].plugin, "two.so");
    assert_false(config_fallback(config));
}

static void only_a_node_that_listens_needs_a_task(void **state)
{
    (void)state;
    dtf_error error;
    parse("{" CLUSTER "}");
    assert_int_equal(config_check(config, &error), DTF_INVALID_ARGUMENT);
    assert_contains(error.message, "which task");
    parse("{}");
    dtf_config_set_listening(config, false);
    assert_int_equal(config_check(config, NULL), DTF_OK);
    assert_null(config_find_task(config, "ps:0", NULL));
}

static void an_evaluator_outside_the_cluster_does_not_listen(void **state)
{
    (void)state;
    parse("{'cluster': {'chief': ['a:1']}, 'task': {'type': 'evaluator', 'index': 0}}");
    assert_string_equal(config_self(config)->name, "evaluator:0");
    assert_false(config_listening(config));
    assert_int_equal(dtf_config_set_task(config, "chief:0", NULL), DTF_OK);
    assert_true(config_listening(config));
}

static void a_copy_keeps_the_changes_and_outlives_its_source(void **state)
{
    (void)state;
    parse("{" CLUSTER ", 'task': 'ps:0', 'rpc_layer': 'grpc+rdma'}");
    assert_int_equal(dtf_config_set_task(config, "worker:0", NULL), DTF_OK);
    assert_int_equal(dtf_config_set_task(config, "worker", NULL), DTF_INVALID_ARGUMENT);
    assert_int_equal(dtf_config_set_task(config, "worker:9", NULL), DTF_INVALID_ARGUMENT);
    dtf_config_set_listening(config, false);
    dtf_config_clear_transports(config);
    dtf_config *copy;
    assert_int_equal(config_copy(config, &copy, NULL), DTF_OK);
    dtf_config_free(config);
    config = copy;
    assert_string_equal(config_self(config)->address, "a:2");
    assert_false(config_listening(config));
    transports_of(0);
}

static void a_config_comes_from_a_file_or_the_environment(void **state)
{
    (void)state;
    dtf_error error;
    unsetenv("TF_CONFIG");
    assert_int_equal(dtf_config_read(NULL, &config, &error), DTF_INVALID_ARGUMENT);
    assert_contains(error.message, "TF_CONFIG is not set");
    setenv("TF_CONFIG", "{\"listen\": \"from-environment\"}", 1);
    assert_int_equal(dtf_config_read(NULL, &config, NULL), DTF_OK);
    assert_string_equal(config_listen_host(config), "from-environment");
    free_config(NULL);

    char path[] = "/tmp/dtf-config-XXXXXX";
    int fd = mkstemp(path);
    dprintf(fd, "{%200000s\"listen\": \"from-file\"}", "");
    close(fd);
    dtf_code code = dtf_config_read(path, &config, NULL);
    unlink(path);
    assert_int_equal(code, DTF_OK);
    assert_string_equal(config_listen_host(config), "from-file");

    const char *unreadable[][2] = {
        {path, "No such file"}, {"/", "Is a directory"}, {"/dev/zero", "limit of 16 MiB"}};
    for (size_t i = 0; i < COUNT_OF(unreadable); i++) {
        assert_int_equal(dtf_config_read(unreadable[i][0], &config, &error), DTF_INVALID_ARGUMENT);
        assert_contains(error.message, unreadable[i][0]);
        assert_contains(error.message, unreadable[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_plain_tf_config_listens_and_has_no_transports, free_config),
        cmocka_unit_test_teardown(other_spellings_give_the_same_result, free_config),
        cmocka_unit_test_teardown(utf16_is_read_in_either_byte_order, free_config),
        cmocka_unit_test_teardown(each_fault_is_refused_by_name, free_config),
        cmocka_unit_test_teardown(the_coordinator_does_not_depend_on_the_order_of_jobs, free_config),
        cmocka_unit_test_teardown(calls_are_retried_only_if_the_config_says_so, free_config),
        cmocka_unit_test_teardown(ipv6_literals_and_port_zero_work, free_config),
        cmocka_unit_test_teardown(rpc_layer_is_short_for_plugins, free_config),
        cmocka_unit_test_teardown(plugin_options_become_strings, free_config),
        cmocka_unit_test_teardown(only_a_node_that_listens_needs_a_task, free_config),
        cmocka_unit_test_teardown(an_evaluator_outside_the_cluster_does_not_listen, free_config),
        cmocka_unit_test_teardown(a_copy_keeps_the_changes_and_outlives_its_source, free_config),
        cmocka_unit_test_teardown(a_config_comes_from_a_file_or_the_environment, free_config),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
