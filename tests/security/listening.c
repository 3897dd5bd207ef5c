/* Which of a machine's addresses a node answers at. */
#include "tests/control/fixture.h"

#include <stdio.h>
#include <stdlib.h>

#define OWN "127.0.77.1"
#define OTHER "127.0.77.2"

static bool answers_at(const dtf_node *server, const char *host)
{
    char address[64];
    snprintf(address, sizeof address, "%s%s", host, strrchr(dtf_node_address(server), ':'));
    dtf_node *caller = outsider();
    char *json = NULL;
    dtf_code code = dtf_stats_json(caller, address, PATIENCE_MS, &json, NULL);
    assert_true(code == DTF_OK || code == DTF_UNAVAILABLE);
    free(json);
    dtf_node_destroy(caller);
    return code == DTF_OK;
}

static void assert_listens(const char *listen, bool at_own, bool at_other)
{
    dtf_node *server = started(node_from(
        true, "{\"cluster\": {\"ps\": [\"" OWN ":0\"]}, \"task\": \"ps:0\", \"listen\": %s}", listen));
    assert_contains(dtf_node_address(server), OWN ":");
    assert_int_equal(answers_at(server, OWN), at_own);
    assert_int_equal(answers_at(server, OTHER), at_other);
    dtf_node_destroy(server);
}

static void a_node_listens_on_its_own_address_only(void **state)
{
    (void)state;
    assert_listens("null", true, false);
}

static void listen_names_another_address(void **state)
{
    (void)state;
    assert_listens("\"" OTHER "\"", false, true);
}

static void a_wildcard_in_listen_is_every_address(void **state)
{
    (void)state;
    assert_listens("\"0.0.0.0\"", true, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_node_listens_on_its_own_address_only),
        cmocka_unit_test(listen_names_another_address),
        cmocka_unit_test(a_wildcard_in_listen_is_every_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
