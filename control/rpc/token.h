/* Proving that a node holds a token, without showing it.
 *
 * Every holder derives the same key and self-signed certificate from it. Ordinary TLS with client
 * certificates then proves the token in both directions. Where the user's own certificates are in use
 * instead, each end sends an HMAC of its certificate, which is of no use to one who lacks that certificate's
 * key. */
#ifndef DTF_CONTROL_RPC_TOKEN_H
#define DTF_CONTROL_RPC_TOKEN_H

#include <dtf/plugin.h>

#include <openssl/x509.h>
#include <stdbool.h>

/* The name in every certificate that is derived from a token. */
#define TOKEN_CERTIFICATE_NAME "dtf-token"
#define TOKEN_KEY_SIZE 32
#define TOKEN_PROOF_SIZE 32

enum token_role {
    TOKEN_CALLER,
    TOKEN_SERVER
};

struct token_proof_key {
    unsigned char bytes[TOKEN_KEY_SIZE];
};

/* These three return false if OpenSSL fails. The caller frees the results of the first even so. */
bool token_derive_identity(const char *token, X509 **certificate, EVP_PKEY **key);
bool token_derive_proof_key(const char *token, enum token_role role, struct token_proof_key *key);
/* `certificate` is PEM, as OpenSSL writes it. */
bool token_prove(const struct token_proof_key *key, dtf_bytes certificate,
                 unsigned char proof[TOKEN_PROOF_SIZE]);

bool token_made_certificate(X509 *certificate);

#endif
