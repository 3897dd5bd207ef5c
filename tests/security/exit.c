/* gRPC's threads may be in a TLS handshake after the last node is gone, so OpenSSL must outlast the exit. */
#include "tests/control/fixture.h"

#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void use_openssl(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context) {
        (void)fputs("OpenSSL has been cleaned up\n", stderr);
        _exit(EXIT_FAILURE);
    }
    SSL_CTX_free(context);
}

int main(void)
{
    /* The first to be registered runs last, after any of OpenSSL's own. */
    if (atexit(use_openssl) != 0)
        return EXIT_FAILURE;
    dtf_node_destroy(started(node_from(false, "{}")));
    use_openssl();
    return EXIT_SUCCESS;
}
