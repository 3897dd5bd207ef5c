#include "control/rpc/token.h"

#include <openssl/hmac.h>
#include <openssl/kdf.h>
#include <openssl/x509v3.h>
#include <string.h>

#define X509_V3 2
/* No clock can be wrong enough to fall outside these. */
#define NOT_BEFORE "19700101000000Z"
#define NOT_AFTER "99991231235959Z"

/* HKDF, with a key of its own for each purpose. */
static bool derive(const char *token, const char *purpose, unsigned char key[TOKEN_KEY_SIZE])
{
    size_t size = TOKEN_KEY_SIZE;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL);
    bool derived =
        context && EVP_PKEY_derive_init(context) > 0 && EVP_PKEY_CTX_set_hkdf_md(context, EVP_sha256()) > 0 &&
        EVP_PKEY_CTX_set1_hkdf_key(context, (const unsigned char *)token, (int)strlen(token)) > 0 &&
        EVP_PKEY_CTX_add1_hkdf_info(context, (const unsigned char *)purpose, (int)strlen(purpose)) > 0 &&
        EVP_PKEY_derive(context, key, &size) > 0;
    EVP_PKEY_CTX_free(context);
    return derived;
}

/* Ed25519 signs without randomness, so every holder of the key makes the same bytes. */
static bool sign_own(X509 *certificate, EVP_PKEY *key)
{
    X509_NAME *name = X509_get_subject_name(certificate);
    X509_EXTENSION *host =
        X509V3_EXT_nconf_nid(NULL, NULL, NID_subject_alt_name, "DNS:" TOKEN_CERTIFICATE_NAME);
    bool made = host && X509_set_version(certificate, X509_V3) &&
                ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) &&
                X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_ASC,
                                           (const unsigned char *)TOKEN_CERTIFICATE_NAME, -1, -1, 0) &&
                X509_set_issuer_name(certificate, name) &&
                ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), NOT_BEFORE) &&
                ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), NOT_AFTER) &&
                X509_add_ext(certificate, host, -1) && X509_set_pubkey(certificate, key) &&
                X509_sign(certificate, key, NULL) > 0;
    X509_EXTENSION_free(host);
    return made;
}

bool token_derive_identity(const char *token, X509 **certificate, EVP_PKEY **key)
{
    unsigned char seed[TOKEN_KEY_SIZE];
    *key = derive(token, "dtf identity", seed)
               ? EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof seed)
               : NULL;
    explicit_bzero(seed, sizeof seed);
    *certificate = X509_new();
    return *key && *certificate && sign_own(*certificate, *key);
}

bool token_derive_proof_key(const char *token, enum token_role role, struct token_proof_key *key)
{
    return derive(token, role == TOKEN_CALLER ? "dtf caller's proof" : "dtf server's proof", key->bytes);
}

bool token_prove(const struct token_proof_key *key, dtf_bytes certificate,
                 unsigned char proof[TOKEN_PROOF_SIZE])
{
    return HMAC(EVP_sha256(), key->bytes, sizeof key->bytes, certificate.data, certificate.size, proof,
                NULL) != NULL;
}

bool token_made_certificate(X509 *certificate)
{
    return X509_check_host(certificate, TOKEN_CERTIFICATE_NAME, 0, 0, NULL) == 1;
}
