#include "control/rpc/credentials.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "control/rpc/rpc.h"
#include "control/rpc/tls_probe.h"

#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif
#include <netdb.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PROOF_KEY "dtf-proof-bin"
#define NO_CONNECTION "failed to connect"
#define PROBE_LIFETIME_NS (100 * NS_PER_MS)

/* The calls that waited for one connection fail together, and share one probe. */
struct last_probe {
    pthread_mutex_t lock;
    char address[NI_MAXHOST];
    uint64_t expiry_ns;
    enum tls_answer answer;
};

struct proof {
    struct token_proof_key key;
    grpc_metadata header;
};

struct credentials {
    SSL_CTX *identity; /* NULL without TLS. */
    bool derived;      /* The identity comes from the token, not from the user's certificate. */
    grpc_channel_credentials *as_client;
    grpc_server_credentials *as_server;
    char *server_name;
    char *token_origin;   /* NULL without a token. */
    struct proof *proofs; /* One for each role, or NULL. */
    struct last_probe *last_probe;
};

static bool use_proofs(struct credentials *credentials, const struct credential_texts *texts)
{
    dtf_bytes certificate = {texts->own_certificate, strlen(texts->own_certificate)};
    credentials->proofs = calloc(TOKEN_SERVER + 1, sizeof *credentials->proofs);
    for (enum token_role role = TOKEN_CALLER; credentials->proofs && role <= TOKEN_SERVER; role++) {
        struct proof *proof = &credentials->proofs[role];
        unsigned char bytes[TOKEN_PROOF_SIZE];
        if (!token_derive_proof_key(texts->token, role, &proof->key) ||
            !token_prove(&proof->key, certificate, bytes))
            return false;
        proof->header.key = grpc_slice_from_static_string(PROOF_KEY);
        /* Counted, since a connection's table of headers may outlast the credentials. */
        proof->header.value = grpc_slice_from_copied_buffer((const char *)bytes, sizeof bytes);
    }
    return credentials->proofs != NULL;
}

static bool use_tls(struct credentials *credentials, const struct credential_texts *texts,
                    const char *server_name)
{
    grpc_ssl_pem_key_cert_pair pair = {.private_key = texts->key, .cert_chain = texts->certificate};
    if (SSL_CTX_up_ref(texts->identity) != 1)
        return false;
    credentials->identity = texts->identity;
    credentials->as_client = grpc_ssl_credentials_create(texts->ca, &pair, NULL, NULL);
    credentials->as_server = grpc_ssl_server_credentials_create_ex(
        texts->ca, &pair, 1, GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, NULL);
    credentials->server_name = server_name ? strdup(server_name) : NULL;
    return credentials->as_client && credentials->as_server && (credentials->server_name || !server_name);
}

/* NULL if memory ran out. */
static struct credentials *create(const struct credential_texts *texts, const char *server_name)
{
    struct credentials *credentials = calloc(1, sizeof *credentials);
    struct last_probe *last_probe = calloc(1, sizeof *last_probe);
    if (!credentials || !last_probe) {
        free(credentials);
        free(last_probe);
        return NULL;
    }
    pthread_mutex_init(&last_probe->lock, NULL);
    credentials->last_probe = last_probe;
    if (!texts->ca) {
        credentials->as_client = grpc_insecure_credentials_create();
        credentials->as_server = grpc_insecure_server_credentials_create();
    }
    credentials->derived = texts->derived;
    if ((texts->token && !(credentials->token_origin = strdup(texts->token_origin))) ||
        (texts->token && !texts->derived && !use_proofs(credentials, texts)) ||
        (texts->ca && !use_tls(credentials, texts, texts->derived ? TOKEN_CERTIFICATE_NAME : server_name))) {
        credentials_free(credentials);
        return NULL;
    }
    return credentials;
}

dtf_code credentials_load(const struct credential_paths *files, struct credentials **credentials,
                          dtf_error *error)
{
    struct credential_texts texts;
    dtf_code code = credential_files_read(files, &texts, error);
    if (code == DTF_OK && !(*credentials = create(&texts, files->server_name)))
        code = error_set(error, DTF_RESOURCE_EXHAUSTED, "load the credentials: out of memory");
    credential_texts_free(&texts);
    return code;
}

void credentials_free(struct credentials *credentials)
{
    if (!credentials)
        return;
    if (credentials->as_client)
        grpc_channel_credentials_release(credentials->as_client);
    if (credentials->as_server)
        grpc_server_credentials_release(credentials->as_server);
    for (enum token_role role = TOKEN_CALLER; credentials->proofs && role <= TOKEN_SERVER; role++) {
        grpc_slice_unref(credentials->proofs[role].header.value);
        explicit_bzero(&credentials->proofs[role].key, sizeof(struct token_proof_key));
    }
    pthread_mutex_destroy(&credentials->last_probe->lock);
    SSL_CTX_free(credentials->identity);
    free(credentials->last_probe);
    free(credentials->proofs);
    free(credentials->token_origin);
    free(credentials->server_name);
    free(credentials);
}

grpc_channel *credentials_open_channel(const struct credentials *credentials, const char *target,
                                       const grpc_channel_args *args)
{
    grpc_arg all[args->num_args + 1];
    size_t count = 0;
    for (; count < args->num_args; count++)
        all[count] = args->args[count];
    if (credentials->server_name)
        all[count++] = (grpc_arg){.type = GRPC_ARG_STRING,
                                  .key = GRPC_SSL_TARGET_NAME_OVERRIDE_ARG,
                                  .value.string = credentials->server_name};
    return grpc_channel_create(target, credentials->as_client, &(grpc_channel_args){count, all});
}

int credentials_bind(const struct credentials *credentials, grpc_server *server, const char *address)
{
    return grpc_server_add_http2_port(server, address, credentials->as_server);
}

bool credentials_are_required(const struct credentials *credentials)
{
    return credentials->identity != NULL;
}

const char *credentials_token_origin(const struct credentials *credentials)
{
    return credentials->token_origin;
}

grpc_metadata *credentials_proof(const struct credentials *credentials, enum token_role role)
{
    return credentials->proofs ? &credentials->proofs[role].header : NULL;
}

static bool proves(const struct proof *proof, grpc_call *call, dtf_bytes shown)
{
    grpc_auth_context *context = grpc_call_auth_context(call);
    if (!context)
        return false;
    grpc_auth_property_iterator found =
        grpc_auth_context_find_properties_by_name(context, GRPC_X509_PEM_CERT_PROPERTY_NAME);
    const grpc_auth_property *certificate = grpc_auth_property_iterator_next(&found);
    unsigned char wanted[TOKEN_PROOF_SIZE];
    bool proven =
        certificate && shown.size == sizeof wanted &&
        token_prove(&proof->key, (dtf_bytes){certificate->value, certificate->value_length}, wanted) &&
        CRYPTO_memcmp(wanted, shown.data, sizeof wanted) == 0;
    grpc_auth_context_release(context);
    return proven;
}

dtf_code credentials_check_proof(const struct credentials *credentials, enum token_role role, grpc_call *call,
                                 const grpc_metadata_array *headers, dtf_error *error)
{
    if (!credentials->proofs)
        return DTF_OK;
    dtf_bytes shown = rpc_header(headers, PROOF_KEY);
    if (proves(&credentials->proofs[role], call, shown))
        return DTF_OK;
    const char *fault = role == TOKEN_SERVER ? "the server can't prove that it has this node's token"
                        : shown.data         ? "the caller's token is wrong"
                                             : "the node wants a token, and the caller has none";
    return error_set(error, DTF_UNAUTHENTICATED,
                     "%s; with \"tls\", give both nodes the same \"token_file\" or DTF_TOKEN, or neither, "
                     "and the same release",
                     fault);
}

static enum tls_answer probe(const struct credentials *credentials, const char *address)
{
    struct last_probe *last = credentials->last_probe;
    pthread_mutex_lock(&last->lock);
    if (clock_now() >= last->expiry_ns || strcmp(last->address, address) != 0) {
        last->answer = tls_probe(address, credentials->identity);
        last->expiry_ns = clock_now() + PROBE_LIFETIME_NS;
        snprintf(last->address, sizeof last->address, "%s", address);
    }
    enum tls_answer answer = last->answer;
    pthread_mutex_unlock(&last->lock);
    return answer;
}

/* Whether something took the connection, and it ended before the first call. */
static bool ended_at_once(const char *message)
{
    static const char *const signs[] = {"socket closed", "connection reset", "broken pipe", "end of TCP",
                                        "handshake",     "unwrap failed",    "secure read"};
    if (strcasestr(message, "timed out"))
        return false;
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strcasestr(message, signs[i]))
            return true;
    return false;
}

#define WANTS_TLS "wants TLS, and this node has none; give it \"tls\" too"

/* These three say what is wrong for a node of their kind, or give NULL. `distrusted` is that this node
 * refused the server's certificate. */
static const char *mismatch_without_credentials(enum tls_answer answer)
{
    if (answer == TLS_ANSWER_TOKEN)
        return "wants a token, and this node shows none, as it admits anyone; drop \"admit\", --admit or "
               "DTF_ADMIT here, or set it at both ends";
    return answer == TLS_ANSWER_NONE || answer == TLS_ANSWER_PLAIN ? NULL : WANTS_TLS;
}

static const char *mismatch_with_token(const char *origin, enum tls_answer answer, bool distrusted,
                                       dtf_error *room)
{
    if (answer == TLS_ANSWER_PLAIN)
        return "can't prove that it has this node's token, so it may be a stranger, or run an older release. "
               "If it is a TensorFlow task or admits anyone, allow that here with \"admit\": \"anyone\", "
               "--admit anyone or DTF_ADMIT=anyone, and no \"token_file\"";
    if (answer == TLS_ANSWER_REFUSED || answer == TLS_ANSWER_ADMITTED)
        return WANTS_TLS;
    if (!distrusted)
        return NULL;
    error_format(
        room, DTF_UNAUTHENTICATED,
        "has another token than this node, whose token is in %.300s. If it is yours, copy its token file "
        "(by default ~/.config/dtf/token) there, or set DTF_TOKEN to the same value at both ends",
        origin);
    return room->message;
}

static const char *mismatch_with_tls(enum tls_answer answer, bool distrusted)
{
    if (answer == TLS_ANSWER_PLAIN || answer == TLS_ANSWER_TOKEN)
        return "does not use TLS, and this node does; give both \"tls\", or neither";
    if (distrusted)
        return "has a TLS certificate that this node does not trust; check that this node's \"ca\" signed "
               "it, and that it has not expired";
    if (answer == TLS_ANSWER_REFUSED)
        return "refused this node's TLS certificate; check that its \"ca\" signed it, and that it has not "
               "expired";
    return NULL;
}

static const char *find_mismatch(const struct credentials *credentials, const char *address,
                                 const char *message, dtf_error *room)
{
    if (strstr(message, "is not in peer certificate"))
        return credentials->server_name
                   ? "has a TLS certificate without the name in \"server_name\"; add it to its subjectAltName"
                   : "has a TLS certificate that does not name that host; add it to its subjectAltName, as "
                     "IP:ADDRESS or DNS:NAME, or set \"server_name\" in \"tls\"";
    /* As OpenSSL and BoringSSL spell it. */
    bool distrusted =
        strstr(message, "certificate verify failed") || strstr(message, "CERTIFICATE_VERIFY_FAILED");
    enum tls_answer answer =
        distrusted || ended_at_once(message) ? probe(credentials, address) : TLS_ANSWER_NONE;
    if (!credentials->identity)
        return mismatch_without_credentials(answer);
    return credentials->derived ? mismatch_with_token(credentials->token_origin, answer, distrusted, room)
                                : mismatch_with_tls(answer, distrusted);
}

bool credentials_explain(const struct credentials *credentials, const char *address, dtf_error *error)
{
    /* At the start only, as a peer's own error may quote one about another node. */
    if (error->code != DTF_UNAVAILABLE || strncmp(error->message, NO_CONNECTION, strlen(NO_CONNECTION)) != 0)
        return false;
    dtf_error room;
    const char *mismatch = find_mismatch(credentials, address, error->message, &room);
    if (mismatch)
        error_format(error, DTF_UNAUTHENTICATED, "%s %s", address, mismatch);
    return mismatch != NULL;
}
