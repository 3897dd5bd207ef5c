/* Finding out what a server makes of our TLS. gRPC's servers hang up without a word on a caller that fails
 * their TLS, just as a node that is dying does, or a proxy whose node isn't up yet. Only the first is
 * hopeless. */
#ifndef DTF_CONTROL_RPC_TLS_PROBE_H
#define DTF_CONTROL_RPC_TLS_PROBE_H

#include <openssl/ssl.h>

#define TLS_PROBE_TIMEOUT_MS 1000

enum tls_answer {
    TLS_ANSWER_NONE,
    TLS_ANSWER_PLAIN,   /* It speaks something else. */
    TLS_ANSWER_TOKEN,   /* Its certificate is derived from a token. */
    TLS_ANSWER_REFUSED, /* It began a handshake, and hung up. */
    TLS_ANSWER_ADMITTED
};

/* Makes a TLS connection to "HOST:PORT" or "[IPV6]:PORT", with the certificate of `identity`, or none if that
 * is NULL. The server is not verified, and is sent no call. Blocks for a name lookup, and then for at most
 * TLS_PROBE_TIMEOUT_MS. */
enum tls_answer tls_probe(const char *address, SSL_CTX *identity);

#endif
