#include "control/rpc/credentials.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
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

#define TOKEN_KEY "authorization"
#define TOKEN_SCHEME "Bearer "
#define NO_CONNECTION "failed to connect"
#define PROBE_LIFETIME_NS (100 * NS_PER_MS)

/* The calls that waited for one connection fail together, and share one probe. */
struct last_probe {
    pthread_mutex_t lock;
    char address[NI_MAXHOST];
    uint64_t expiry_ns;
    enum tls_answer answer;
};

/* What a call shows. Padded with zeros, so that comparing takes the same time whatever the token's length. */
struct pass {
    size_t size;
    char text[sizeof TOKEN_SCHEME + CREDENTIALS_MAX_TOKEN];
};

struct credentials {
    SSL_CTX *identity; /* NULL without TLS. */
    grpc_channel_credentials *as_client;
    grpc_server_credentials *as_server;
    char *server_name;
    struct pass pass;
    grpc_metadata *metadata; /* NULL without a token. */
    struct last_probe *last_probe;
};

/* gRPC's traces print every call's metadata. */
static void stop_tracing(void)
{
    if (getenv("GRPC_TRACE"))
        grpc_tracer_set_enabled("all", 0);
}

static bool use_token(struct credentials *credentials, const char *token)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, stop_tracing);
    struct pass *pass = &credentials->pass;
    pass->size = (size_t)snprintf(pass->text, sizeof pass->text, TOKEN_SCHEME "%s", token);
    credentials->metadata = calloc(1, sizeof *credentials->metadata);
    if (!credentials->metadata)
        return false;
    credentials->metadata->key = grpc_slice_from_static_string(TOKEN_KEY);
    /* Counted, since a connection's table of headers may outlast the credentials. */
    credentials->metadata->value = grpc_slice_from_copied_buffer(pass->text, pass->size);
    return true;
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
    if ((texts->token && !use_token(credentials, texts->token)) ||
        (texts->ca && !use_tls(credentials, texts, server_name))) {
        credentials_free(credentials);
        return NULL;
    }
    return credentials;
}

dtf_code credentials_load(const struct credential_files *files, struct credentials **credentials,
                          dtf_error *error)
{
    static const struct credential_files none;
    if (!files)
        files = &none;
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
    if (credentials->metadata)
        grpc_slice_unref(credentials->metadata->value);
    pthread_mutex_destroy(&credentials->last_probe->lock);
    explicit_bzero(&credentials->pass, sizeof credentials->pass);
    SSL_CTX_free(credentials->identity);
    free(credentials->last_probe);
    free(credentials->metadata);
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

grpc_metadata *credentials_metadata(const struct credentials *credentials, size_t *count)
{
    *count = credentials->metadata ? 1 : 0;
    return credentials->metadata;
}

static bool is_pass(const struct pass *pass, grpc_slice shown)
{
    size_t size = GRPC_SLICE_LENGTH(shown);
    if (size > sizeof pass->text)
        return false;
    int difference = CRYPTO_memcmp(pass->text, GRPC_SLICE_START_PTR(shown), size);
    return (difference | (size != pass->size)) == 0;
}

dtf_code credentials_admit(const struct credentials *credentials, const grpc_metadata_array *metadata,
                           dtf_error *error)
{
    if (!credentials->metadata)
        return DTF_OK;
    for (size_t i = 0; i < metadata->count; i++) {
        if (!grpc_slice_eq(metadata->metadata[i].key, credentials->metadata->key))
            continue;
        if (is_pass(&credentials->pass, metadata->metadata[i].value))
            return DTF_OK;
        return error_set(error, DTF_UNAUTHENTICATED,
                         "the caller's token is wrong; give both nodes the same \"token_file\"");
    }
    return error_set(error, DTF_UNAUTHENTICATED,
                     "the node wants a token, and the caller has none; give it the same \"token_file\"");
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

static const char *find_mismatch(const struct credentials *credentials, const char *address,
                                 const char *message)
{
    if (strstr(message, "is not in peer certificate"))
        return credentials->server_name
                   ? "has a TLS certificate without the name in \"server_name\"; add it to its subjectAltName"
                   : "has a TLS certificate that does not name that host; add it to its subjectAltName, as "
                     "IP:ADDRESS or DNS:NAME, or set \"server_name\" in \"tls\"";
    /* As OpenSSL and BoringSSL spell it. */
    if (strstr(message, "certificate verify failed") || strstr(message, "CERTIFICATE_VERIFY_FAILED"))
        return "has a TLS certificate that this node does not trust; check that this node's \"ca\" signed "
               "it, and that it has not expired";
    enum tls_answer answer = ended_at_once(message) ? probe(credentials, address) : TLS_ANSWER_NONE;
    if (answer == TLS_ANSWER_NONE)
        return NULL;
    if (!credentials->identity)
        return answer == TLS_ANSWER_PLAIN ? NULL : "wants TLS, and this node has none; give it \"tls\" too";
    if (answer == TLS_ANSWER_PLAIN)
        return "does not use TLS, and this node does; give both \"tls\", or neither";
    if (answer == TLS_ANSWER_REFUSED)
        return "refused this node's TLS certificate; check that its \"ca\" signed it, and that it has not "
               "expired";
    return NULL;
}

bool credentials_explain(const struct credentials *credentials, const char *address, dtf_error *error)
{
    /* At the start only, as a peer's own error may quote one about another node. */
    if (error->code != DTF_UNAVAILABLE || strncmp(error->message, NO_CONNECTION, strlen(NO_CONNECTION)) != 0)
        return false;
    const char *mismatch = find_mismatch(credentials, address, error->message);
    if (mismatch)
        error_format(error, DTF_UNAUTHENTICATED, "%s %s", address, mismatch);
    return mismatch != NULL;
}
