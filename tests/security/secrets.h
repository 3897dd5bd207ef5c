/* The files that make-credentials makes, in a folder that is the working directory while a group runs.
 * The user's own token is there too, as dtf/token. */
#ifndef DTF_TESTS_SECURITY_SECRETS_H
#define DTF_TESTS_SECURITY_SECRETS_H

#include "tests/control/fixture.h"

/* Keys of a config, each with a comma after it. */
#define TOKEN(file) "\"token_file\": \"" file "\","
#define ANYONE "\"admit\": \"anyone\","
#define TLS_FILES(ca, certificate, key, more)                                                                \
    "\"tls\": {\"ca\": \"" ca "\", \"certificate\": \"" certificate "\", \"key\": \"" key "\"" more "},"
#define TLS(ca, name) TLS_FILES(ca ".pem", name ".pem", name ".key", "")

int secrets_setup(void **state);
int secrets_teardown(void **state);

/* Runs a line of sh, which must succeed. */
void shell(const char *line);

#endif
