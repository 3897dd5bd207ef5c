/* Host names that only NSS knows, and one that leads only to loopback. */
#include "tests/control/team.h"

#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#define OWN_HOST "node-a.invalid"
#define OWN_ADDRESS "127.0.1.1"
/* It stands for the address by which other machines know this one. */
#define OUTER_ADDRESS "127.0.1.2"
/* It is only looked at, and never called. */
#define OTHER_HOST "192.0.2.2"

static dtf_error warning;

/* As a module of NSS would. */
__attribute__((visibility("default"))) int getaddrinfo(const char *host, const char *service,
                                                       const struct addrinfo *hints, struct addrinfo **list)
{
    __typeof__(getaddrinfo) *real = (__typeof__(getaddrinfo) *)dlsym(RTLD_NEXT, "getaddrinfo");
    bool is_ours = host && strcmp(host, OWN_HOST) == 0 && !(hints && (hints->ai_flags & AI_NUMERICHOST));
    return real(is_ours ? OWN_ADDRESS : host, service, hints, list);
}

static void keep_warning(void *context, dtf_log_level level, const char *line)
{
    (void)context;
    if (level == DTF_LOG_WARNING)
        snprintf(warning.message, sizeof warning.message, "%s", line);
}

/* Starts a node at OWN_HOST, with `second` as the cluster's other host, and calls it at `host`. */
static dtf_code call_at(const char *host, const char *second, const char *keys, dtf_error *failure)
{
    warning.message[0] = '\0';
    dtf_node *server = started(
        node_from(true, "{\"cluster\": {\"w\": [\"" OWN_HOST ":0\", \"%s:2222\"]}, %s \"task\": \"w:0\"}",
                  second, keys));
    dtf_node *caller = started(node_from(false, "{%s \"retries\": 0}", keys));
    char address[64], *json = NULL;
    snprintf(address, sizeof address, "%s%s", host, strrchr(dtf_node_address(server), ':'));
    dtf_code code = dtf_stats_json(caller, address, PATIENCE_MS, &json, failure);
    free(json);
    dtf_node_destroy(caller);
    dtf_node_destroy(server);
    return code;
}

static void a_name_that_only_nss_knows_can_be_called(void **state)
{
    (void)state;
    assert_ok(call_at(OWN_HOST, OWN_HOST, "", &error));
}

static void a_node_whose_name_is_loopback_listens_outside_only_for_other_hosts(void **state)
{
    (void)state;
    assert_ok(call_at(OUTER_ADDRESS, OTHER_HOST, "", &error));
    assert_fails(call_at(OUTER_ADDRESS, "localhost", "", &error), DTF_UNAVAILABLE, "can't connect");
    assert_string_equal(warning.message, "");
}

static void one_that_admits_anyone_stays_inside_and_says_so(void **state)
{
    (void)state;
    assert_fails(call_at(OUTER_ADDRESS, OTHER_HOST, "\"admit\": \"anyone\",", &error), DTF_UNAVAILABLE,
                 "can't connect");
    assert_contains(warning.message,
                    "other hosts can't reach w:0, since " OWN_HOST " resolves only to loopback");
}

int main(void)
{
    dtf_set_log(keep_warning, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_that_only_nss_knows_can_be_called),
        cmocka_unit_test(a_node_whose_name_is_loopback_listens_outside_only_for_other_hosts),
        cmocka_unit_test(one_that_admits_anyone_stays_inside_and_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
