#include "cli/prometheus.h"
#include "tests/test.h"

#include <stdlib.h>

static char *printed(const char *json)
{
    json_t *statistics = json_loads(json, 0, NULL);
    assert_non_null(statistics);
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    dtf_error error;
    assert_int_equal(prometheus_print(out, statistics, &error), DTF_OK);
    fclose(out);
    json_decref(statistics);
    return text;
}

#define PEER                                                                                                 \
    "{\"task\": \"p\\\"\\\\\\n\\r\", \"errors\": 2, \"transport\": \"rdma\", \"path\": \"\","                \
    "\"latency\": {\"sum_us\": 9, \"buckets\": [1, 0, 2]}, \"rails\": [{\"name\": \"r:1\", \"faults\": 3}]}"
#define LABELS "{task=\"t\",peer=\"p\\\"\\\\\\n\\\\x0d\""

static void peers_whose_names_look_alike_are_summed(void **state)
{
    (void)state;
    char *text = printed("{\"task\": \"t\", \"peers\": [" PEER ", " PEER "]}");
    assert_contains(text, " counter\ndtf_peer_errors_total" LABELS "} 4\n#");
    assert_contains(text, " gauge\ndtf_peer_transport_info" LABELS ",transport=\"rdma\"} 1\n#");
    assert_contains(text, " counter\ndtf_rail_faults_total" LABELS ",rail=\"r:1\"} 6\n");
    assert_contains(text, " histogram\n"
                          "dtf_peer_fetch_duration_seconds_bucket" LABELS ",le=\"0.000001\"} 2\n"
                          "dtf_peer_fetch_duration_seconds_bucket" LABELS ",le=\"0.000002\"} 2\n"
                          "dtf_peer_fetch_duration_seconds_bucket" LABELS ",le=\"+Inf\"} 6\n"
                          "dtf_peer_fetch_duration_seconds_sum" LABELS "} 0.000018\n"
                          "dtf_peer_fetch_duration_seconds_count" LABELS "} 6\n#");
    assert_null(strstr(text, "path"));
    free(text);
}

static void members_of_the_wrong_type_do_no_harm(void **state)
{
    (void)state;
    char *text = printed("{\"task\": 1, \"oldest_pending\": {}, \"doorbells\": \"1\\nforged 2\","
                         "\"peers\": [3, {\"transport\": 4, \"latency\": [], \"rails\": [null]}]}");
    assert_contains(text, "dtf_doorbells_total{task=\"-\"} 0\n");
    assert_null(strstr(text, "forged"));
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(peers_whose_names_look_alike_are_summed),
                                       cmocka_unit_test(members_of_the_wrong_type_do_no_harm)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
