/* The token and PEM files, as people save them and mix them up. */
#include "control/rpc/credentials.h"
#include "tests/security/secrets.h"

#include <stdio.h>
#include <stdlib.h>

#define SERVER "\"cluster\": {\"ps\": [\"127.0.0.1:0\"]}, \"task\": \"ps:0\""

static dtf_code create(const char *keys, dtf_error *error)
{
    char json[512];
    snprintf(json, sizeof json, "{%s " SERVER "}", keys);
    dtf_config *config = NULL;
    dtf_node *node = NULL;
    dtf_code code = dtf_config_parse(json, strlen(json), &config, error);
    if (code == DTF_OK)
        code = dtf_node_create(config, &node, error);
    dtf_config_free(config);
    dtf_node_destroy(node);
    return code;
}

static void assert_admitted(dtf_node *caller, const dtf_node *server)
{
    char *json = NULL;
    assert_ok(dtf_stats_json(started(caller), dtf_node_address(server), PATIENCE_MS, &json, &error));
    assert_contains(json, "ps:0");
    free(json);
    dtf_node_destroy(caller);
}

static void line_ends_and_a_mark_are_no_part_of_a_token(void **state)
{
    (void)state;
    shell("printf 'a secret' >bare; printf 'a secret\\n' >lf; printf 'a secret\\r\\n' >crlf;"
          "printf '\\357\\273\\277a secret \\r\\n\\r\\n' >marked");
    dtf_node *server = started(node_from(true, "{" TOKEN("crlf") SERVER "}"));
    static const char *const files[] = {"bare", "lf", "marked"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_admitted(node_from(false, "{\"token_file\": \"%s\"}", files[i]), server);
    dtf_node_destroy(server);
}

static void the_longest_token_works(void **state)
{
    (void)state;
    shell("openssl rand -hex 2048 >longest");
    dtf_node *server = started(node_from(true, "{" TOKEN("longest") SERVER "}"));
    assert_admitted(node_from(false, "{\"token_file\": \"longest\"}"), server);
    dtf_node_destroy(server);
}

static void pem_files_may_be_from_windows_joined_or_bundled(void **state)
{
    (void)state;
    shell("{ printf '\\357\\273\\277'; sed 's/$/\\r/' node.key node.pem; } >joined; cat other-ca.pem ca.pem "
          ">bundle");
    dtf_node *server = started(node_from(true, "{" TLS_FILES("bundle", "joined", "joined", "") SERVER "}"));
    assert_admitted(node_from(false, "{" TLS("ca", "caller") "\"retries\": 0}"), server);
    assert_admitted(node_from(false, "{" TLS("ca", "stranger") "\"retries\": 0}"), server);
    dtf_node_destroy(server);
}

/* The hang-up may have been a port forwarder's, just before the node behind it came up. */
static void a_hang_up_is_not_blamed_on_a_certificate_that_works(void **state)
{
    (void)state;
    dtf_node *server = started(node_from(true, "{" TLS("ca", "node") SERVER "}"));
    const struct credential_paths files[] = {
        {.ca = "ca.pem", .certificate = "caller.pem", .key = "caller.key"},
        {.ca = "ca.pem", .certificate = "stranger.pem", .key = "stranger.key"}};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct credentials *credentials = NULL;
        assert_ok(credentials_load(&files[i], &credentials, &error));
        dtf_error hang_up = {DTF_UNAVAILABLE,
                             "failed to connect to all addresses; last error: Socket closed"};
        credentials_explain(credentials, dtf_node_address(server), &hang_up);
        credentials_free(credentials);
        assert_int_equal(hang_up.code, i == 0 ? DTF_UNAVAILABLE : DTF_UNAUTHENTICATED);
    }
    dtf_node_destroy(server);
}

static void the_setters_replace_the_keys(void **state)
{
    (void)state;
    static const char json[] = "{" TOKEN("other-token") TLS("other-ca", "stranger") "\"retries\": 0}";
    dtf_node *server = started(node_from(true, "{" TOKEN("token") TLS("ca", "node") SERVER "}"));
    dtf_config *config = NULL;
    dtf_node *caller = NULL;
    dtf_tls_options tls = {sizeof tls, "ca.pem", "caller.pem", NULL, NULL};
    assert_ok(dtf_config_parse(json, strlen(json), &config, &error));
    assert_fails(dtf_config_set_tls(config, &tls, &error), DTF_INVALID_ARGUMENT,
                 "\"key\" in \"tls\" is missing");
    tls.key = "caller.key";
    assert_ok(dtf_config_set_tls(config, &tls, &error));
    assert_ok(dtf_config_set_token_file(config, "token", &error));
    dtf_config_set_listening(config, false);
    assert_ok(dtf_node_create(config, &caller, &error));
    dtf_config_free(config);
    assert_admitted(caller, server);
    dtf_node_destroy(server);
}

static void each_bad_file_is_refused_by_name(void **state)
{
    (void)state;
    shell("printf ' \\r\\n' >blank; echo \"$(openssl rand -hex 2048)0\" >long; cat token token >two-lines;"
          "printf '\\377\\376a\\0b\\0' >utf16; head -n 4 node.pem >cut.pem; cat ca.pem cut.pem >half.pem;"
          "sed 2d node.key >cut.key");
    static const char *const cases[][2] = {
        {TOKEN("absent"), "read the token file absent: No such file"},
        {TOKEN("."), "Is a directory"},
        {TOKEN("/dev/null"), "it is empty"},
        {TOKEN("blank"), "it is empty"},
        {TOKEN("long"), "too large; the limit is 4 KiB"},
        {TOKEN("/dev/zero"), "too large; the limit is 4 KiB"},
        {TOKEN("two-lines"), "one line of printable ASCII"},
        {TOKEN("utf16"), "UTF-16"},
        {TLS("absent", "node"), "read the TLS CA file absent.pem: No such file"},
        {TLS("half", "node"), "CA file half.pem: it is not a PEM certificate"},
        {TLS("ca", "expired"), "certificate expired.pem: it has expired"},
        {TLS_FILES("/dev/zero", "node.pem", "node.key", ""), "too large"},
        {TLS_FILES("token", "node.pem", "node.key", ""), "CA file token: it is not a PEM certificate"},
        {TLS_FILES("ca.pem", "cut.pem", "node.key", ""), "cut.pem: it is not a PEM certificate"},
        {TLS_FILES("ca.pem", "node.der", "node.key", ""), "node.der: it is binary"},
        {TLS_FILES("ca.pem", "node.key", "node.pem", ""),
         "certificate node.key: it is not a PEM certificate"},
        {TLS_FILES("ca.pem", "node.pem", "node.pem", ""), "key node.pem: it is not a PEM private key"},
        {TLS_FILES("ca.pem", "node.pem", "cut.key", ""), "key cut.key: it is not a PEM private key"},
        {TLS_FILES("ca.pem", "node.pem", "locked.key", ""), "it has a passphrase"},
        {TLS_FILES("ca.pem", "node.pem", "caller.key", ""),
         "caller.key: it does not match the certificate node.pem"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(create(cases[i][0], &error), DTF_INVALID_ARGUMENT, cases[i][1]);
}

static void a_secret_in_the_wrong_place_is_not_repeated(void **state)
{
    (void)state;
    shell("printf 'hush\\nhush\\n' >lines");
    static const char *const cases[] = {
        "\"token\": \"hush\",",
        "\"tls\": \"hush\",",
        "\"token_file\": [\"hush\"],",
        TOKEN("lines"),
        TLS_FILES("lines", "lines", "lines", ""),
        TLS_FILES("ca.pem", "node.pem", "-----BEGIN PRIVATE KEY-----\\nhush", "")};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        dtf_error error;
        assert_int_equal(create(cases[i], &error), DTF_INVALID_ARGUMENT);
        assert_null(strstr(error.message, "hush"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(line_ends_and_a_mark_are_no_part_of_a_token),
        cmocka_unit_test(the_longest_token_works),
        cmocka_unit_test(pem_files_may_be_from_windows_joined_or_bundled),
        cmocka_unit_test(a_hang_up_is_not_blamed_on_a_certificate_that_works),
        cmocka_unit_test(the_setters_replace_the_keys),
        cmocka_unit_test(each_bad_file_is_refused_by_name),
        cmocka_unit_test(a_secret_in_the_wrong_place_is_not_repeated),
    };
    return cmocka_run_group_tests(tests, secrets_setup, secrets_teardown);
}
