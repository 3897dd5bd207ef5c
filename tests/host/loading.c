/* Finding plugins and creating their instances. */
#include "tests/host/host.h"
#include "tests/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void assert_refused(struct node_spec spec, dtf_code code, const char *cause)
{
    struct node *node;
    dtf_error error;
    spec.task = "a:0";
    assert_int_equal(node_try(spec, &node, &error), code);
    assert_int_equal(error.code, code);
    assert_contains(error.message, cause);
}

static void assert_not_loaded(const char *plugin, const char *cause)
{
    assert_refused((struct node_spec){.plugins = {plugin}, .fallback = true}, DTF_INVALID_ARGUMENT, cause);
}

static void a_plugin_is_found_by_name_or_by_path(void **state)
{
    (void)state;
    struct node *a = node_with("a:0", .plugins = {FIRST});
    node_with("b:0", .plugins = {FIXTURE_DIR "/" FIRST});
    assert_string_equal(fetch_from(a, "b:0", "x")->payload, "x from b:0");
}

static void each_kind_of_wrong_plugin_has_its_own_message(void **state)
{
    (void)state;
    assert_not_loaded("libabsent.so", "libabsent.so does not exist");
    assert_not_loaded(FIXTURE_DIR, "not a dtf plugin: it is not a regular file");
    assert_not_loaded(FIXTURE_DIR "/../host/cmake_install.cmake", "it is not a shared library");
    assert_not_loaded("libno_plugin.so", "not a dtf plugin: it exports no dtf_plugin_v");
    assert_not_loaded("libother_abi.so", "ABI version 42, and this dtf needs version 1");
    assert_not_loaded("libincomplete.so", "table of operations is incomplete");
}

static void a_truncated_plugin_is_an_error_and_no_crash(void **state)
{
    (void)state;
    char head[2048];
    FILE *whole = fopen(FIXTURE_DIR "/" FIRST, "re");
    assert_non_null(whole);
    assert_int_equal(fread(head, 1, sizeof head, whole), sizeof head);
    fclose(whole);
    char path[] = FIXTURE_DIR "/truncated-XXXXXX";
    int fd = mkstemp(path);
    assert_int_equal(write(fd, head, sizeof head), sizeof head);
    close(fd);
    assert_not_loaded(path, "the file is truncated");
    unlink(path);
}

static void a_wrong_setup_is_an_error_even_with_fallback(void **state)
{
    (void)state;
    assert_refused((struct node_spec){.plugins = {FIRST}, .option = {"colour", "red"}, .fallback = true},
                   DTF_INVALID_ARGUMENT, "unknown option colour");
    assert_refused((struct node_spec){.plugins = {FIRST, FIRST}, .fallback = true}, DTF_INVALID_ARGUMENT,
                   "\"first\" is listed twice");
}

static void no_device_without_fallback_fails_at_the_start(void **state)
{
    (void)state;
    assert_refused((struct node_spec){.plugins = {FIRST}, .option = {"fail", "create"}}, DTF_UNAVAILABLE,
                   "fallback to gRPC is off: first: no device");
}

static void the_environment_overrides_fallback(void **state)
{
    (void)state;
    struct node_spec spec = {"a:0", {FIRST}, {"fail", "create"}, .fallback = true};
    setenv("DTF_FALLBACK", "0", 1);
    assert_refused(spec, DTF_UNAVAILABLE, "no device");
    setenv("DTF_FALLBACK", "perhaps", 1);
    assert_refused(spec, DTF_INVALID_ARGUMENT, "DTF_FALLBACK");
    setenv("DTF_FALLBACK", "TRUE", 1);
    spec.fallback = false;
    assert_true(router_allows_grpc(node_of(spec)->router));
}

static void the_environment_overrides_devices(void **state)
{
    (void)state;
    setenv("DTF_DEVICES", "one,two", 1);
    struct node *a = node_with("a:0", {FIRST}, .option = {"devices", "three"});
    node_with("b:0", .plugins = {FIRST});
    fetch_from(a, "b:0", "x");
    assert_string_equal(node_text(a, "b:0", "path"), "one,two");
}

static void memory_is_registered_with_every_plugin(void **state)
{
    (void)state;
    char memory[100];
    dtf_buffer region = {sizeof region, .data = memory, .size = sizeof memory};
    struct node *a = node_with("a:0", .plugins = {FIRST, SECOND});
    bool by_all = false;
    assert_int_equal(router_register_memory(a->router, &region, &by_all, NULL), DTF_OK);
    assert_true(by_all);
    assert_int_equal(node_count(a, NULL, "registered_bytes"), 200);
    router_stop(a->router);
    router_unregister_memory(a->router, memory);
    assert_int_equal(node_count(a, NULL, "registrations"), 2);
    assert_int_equal(node_count(a, NULL, "registered_bytes"), 0);
}

static void a_region_that_one_plugin_refuses_stays_with_the_other(void **state)
{
    (void)state;
    char memory[100];
    dtf_buffer region = {sizeof region, .data = memory, .size = sizeof memory};
    struct node *both = node_with("a:0", {FIRST, SECOND}, .option = {"fail", "register"});
    bool by_all = true;
    assert_int_equal(router_register_memory(both->router, &region, &by_all, NULL), DTF_OK);
    assert_false(by_all);
    assert_int_equal(node_count(both, NULL, "registered_bytes"), 100);
    router_unregister_memory(both->router, memory);
    assert_int_equal(node_count(both, NULL, "registered_bytes"), 0);

    struct node *one = node_with("b:0", {FIRST}, .option = {"fail", "register"});
    dtf_error error;
    assert_int_equal(router_register_memory(one->router, &region, NULL, &error), DTF_RESOURCE_EXHAUSTED);
    assert_contains(error.message, "over the limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_plugin_is_found_by_name_or_by_path, free_all_nodes),
        cmocka_unit_test_teardown(each_kind_of_wrong_plugin_has_its_own_message, free_all_nodes),
        cmocka_unit_test_teardown(a_truncated_plugin_is_an_error_and_no_crash, free_all_nodes),
        cmocka_unit_test_teardown(a_wrong_setup_is_an_error_even_with_fallback, free_all_nodes),
        cmocka_unit_test_teardown(no_device_without_fallback_fails_at_the_start, free_all_nodes),
        cmocka_unit_test_teardown(the_environment_overrides_fallback, free_all_nodes),
        cmocka_unit_test_teardown(the_environment_overrides_devices, free_all_nodes),
        cmocka_unit_test_teardown(memory_is_registered_with_every_plugin, free_all_nodes),
        cmocka_unit_test_teardown(a_region_that_one_plugin_refuses_stays_with_the_other, free_all_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
