#include "control/rpc/credential_files.h"

#include "base/error.h"
#include "control/rpc/token.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UTF8_MARK "\xef\xbb\xbf"
#define SPACES " \t\r\n"
#define MAX_TOKEN_FILE (CREDENTIALS_MAX_TOKEN + sizeof UTF8_MARK "\r\n")

#define TOKEN "the token file"
#define TOKEN_VARIABLE "DTF_TOKEN"
#define CA "the TLS CA file"
#define CERTIFICATE "the TLS certificate"
#define KEY "the TLS key"

static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "read the credentials: out of memory"};

static dtf_code refuse(const char *what, const char *path, const char *cause, dtf_error *error)
{
    return error_set(error, DTF_INVALID_ARGUMENT, "read %s %.300s: %s", what, path, cause);
}

/* Without stdio, whose buffer would keep a copy. Returns an errno. */
static int read_up_to(const char *path, char *data, size_t capacity, size_t *size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return errno;
    ssize_t count = 1;
    while (count > 0 && *size < capacity)
        if ((count = TEMP_FAILURE_RETRY(read(fd, data + *size, capacity - *size))) > 0)
            *size += (size_t)count;
    int failure = count < 0 ? errno : 0;
    close(fd);
    return failure;
}

/* Without a byte-order mark, and the spaces and line ends around it. NULL if memory ran out. */
static char *copy_trimmed(const char *text)
{
    if (strncmp(text, UTF8_MARK, strlen(UTF8_MARK)) == 0)
        text += strlen(UTF8_MARK);
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length > 0 && strchr(SPACES, text[length - 1]))
        length--;
    return strndup(text, length);
}

static dtf_code read_text(const char *what, const char *path, size_t limit, char **text, dtf_error *error)
{
    char *data = calloc(1, limit + 1);
    size_t size = 0;
    int failure = data ? read_up_to(path, data, limit + 1, &size) : ENOMEM;
    dtf_code code = DTF_OK;
    if (failure)
        code = refuse(what, path, strerror(failure), error);
    else if (size > limit)
        code = error_set(error, DTF_INVALID_ARGUMENT, "read %s %.300s: it is too large; the limit is %zu KiB",
                         what, path, limit >> 10);
    else if (strlen(data) < size)
        code = refuse(what, path, "it is binary or UTF-16; save it as ASCII text, or PEM for TLS", error);
    else if (!(*text = copy_trimmed(data)))
        code = error_set(error, DTF_RESOURCE_EXHAUSTED, "read %s: out of memory", what);
    else if (**text == '\0')
        code = refuse(what, path, "it is empty", error);
    if (data)
        explicit_bzero(data, size);
    free(data);
    return code;
}

static dtf_code check_token(const char *what, const char *origin, struct credential_texts *texts,
                            dtf_error *error)
{
    size_t length = 0;
    for (const unsigned char *c = (const unsigned char *)texts->token; *c; c++, length++)
        if (*c < ' ' || *c > '~')
            return refuse(what, origin,
                          "a token is one line of printable ASCII; make one with `openssl rand -hex 32`",
                          error);
    if (length == 0)
        return refuse(what, origin, "it is empty", error);
    if (length > CREDENTIALS_MAX_TOKEN)
        return error_set(error, DTF_INVALID_ARGUMENT, "read %s %.300s: it is too large; the limit is %d KiB",
                         what, origin, CREDENTIALS_MAX_TOKEN >> 10);
    return (texts->token_origin = strdup(origin)) ? DTF_OK : error_copy(error, &no_memory);
}

static dtf_code read_token_file(const char *path, struct credential_texts *texts, dtf_error *error)
{
    dtf_code code = read_text(TOKEN, path, MAX_TOKEN_FILE, &texts->token, error);
    return code == DTF_OK ? check_token(TOKEN, path, texts, error) : code;
}

static dtf_code read_token(const struct credential_paths *files, struct credential_texts *texts,
                           dtf_error *error)
{
    const char *admit = getenv("DTF_ADMIT");
    bool admit_is_set = admit && admit[0];
    if (admit_is_set && strcasecmp(admit, "anyone") != 0)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "read DTF_ADMIT: its only value is anyone; set that, or unset it");
    if (files->token)
        return read_token_file(files->token, texts, error);
    if (files->admit_anyone || admit_is_set)
        return DTF_OK;
    const char *token = getenv(TOKEN_VARIABLE);
    if (token && token[0])
        return (texts->token = copy_trimmed(token))
                   ? check_token("the variable", TOKEN_VARIABLE, texts, error)
                   : error_copy(error, &no_memory);
    if (files->ca)
        return DTF_OK;
    char path[PATH_MAX];
    dtf_code code = default_token_path(path, error);
    return code == DTF_OK ? read_token_file(path, texts, error) : code;
}

/* Of whichever isn't NULL. NULL if memory ran out. */
static char *pem_of(X509 *certificate, EVP_PKEY *key)
{
    BIO *sink = BIO_new(BIO_s_secmem());
    bool written =
        sink && (certificate ? PEM_write_bio_X509(sink, certificate)
                             : PEM_write_bio_PrivateKey(sink, key, NULL, NULL, 0, NULL, NULL)) == 1;
    char *data = NULL;
    long size = written ? BIO_get_mem_data(sink, &data) : 0;
    char *text = size > 0 ? strndup(data, (size_t)size) : NULL;
    BIO_free(sink);
    return text;
}

/* Without this, OpenSSL would ask at the terminal. */
static int no_passphrase(char *passphrase, int size, int writing, void *context)
{
    (void)writing;
    (void)context;
    if (size > 0)
        passphrase[0] = '\0';
    return -1;
}

/* NULL unless the text has a certificate, and all that it has are whole. */
static STACK_OF(X509) * certificates(const char *text)
{
    ERR_clear_error();
    STACK_OF(X509) *all = sk_X509_new_null();
    BIO *source = all ? BIO_new_mem_buf(text, -1) : NULL;
    for (X509 *next; source && (next = PEM_read_bio_X509_AUX(source, NULL, no_passphrase, NULL));)
        if (sk_X509_push(all, next) <= 0)
            X509_free(next);
    BIO_free(source);
    if (sk_X509_num(all) > 0 && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE)
        return all;
    sk_X509_pop_free(all, X509_free);
    return NULL;
}

static EVP_PKEY *private_key(const char *text)
{
    BIO *source = BIO_new_mem_buf(text, -1);
    EVP_PKEY *key = source ? PEM_read_bio_PrivateKey(source, NULL, no_passphrase, NULL) : NULL;
    BIO_free(source);
    return key;
}

/* The system's policy may forbid a short key or an old digest. */
static bool make_identity(X509 *certificate, EVP_PKEY *key, STACK_OF(X509) * chain, SSL_CTX **identity)
{
    *identity = SSL_CTX_new(TLS_client_method());
    return *identity && SSL_CTX_use_certificate(*identity, certificate) == 1 &&
           SSL_CTX_use_PrivateKey(*identity, key) == 1 && SSL_CTX_set1_chain(*identity, chain) == 1;
}

/* gRPC reads these only when it binds or connects, and then doesn't say what is wrong with them. */
static dtf_code check_tls(const struct credential_paths *files, struct credential_texts *texts,
                          dtf_error *error)
{
    static const char no_certificate[] = "it is not a PEM certificate (BEGIN CERTIFICATE), or is damaged";
    STACK_OF(X509) *ca = certificates(texts->ca);
    STACK_OF(X509) *chain = certificates(texts->certificate);
    X509 *certificate = sk_X509_shift(chain);
    EVP_PKEY *key = private_key(texts->key);
    dtf_code code = DTF_OK;
    if (!ca)
        code = refuse(CA, files->ca, no_certificate, error);
    else if (!certificate)
        code = refuse(CERTIFICATE, files->certificate, no_certificate, error);
    else if (!key && strstr(texts->key, "ENCRYPTED"))
        code = refuse(KEY, files->key, "it has a passphrase; remove that with `openssl pkey`", error);
    else if (!key)
        code = refuse(KEY, files->key, "it is not a PEM private key, or is damaged", error);
    else if (X509_check_private_key(certificate, key) != 1)
        code =
            error_set(error, DTF_INVALID_ARGUMENT, "read %s %.300s: it does not match the certificate %.300s",
                      KEY, files->key, files->certificate);
    else if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0)
        code = refuse(CERTIFICATE, files->certificate, "it has expired; issue a new one", error);
    else if (!make_identity(certificate, key, chain, &texts->identity))
        code = refuse(CERTIFICATE, files->certificate,
                      "OpenSSL refuses its key or digest as too weak; issue a new one", error);
    else if (!(texts->own_certificate = pem_of(certificate, NULL)))
        code = error_copy(error, &no_memory);
    EVP_PKEY_free(key);
    X509_free(certificate);
    sk_X509_pop_free(chain, X509_free);
    sk_X509_pop_free(ca, X509_free);
    ERR_clear_error();
    return code;
}

static dtf_code derive_tls(struct credential_texts *texts, dtf_error *error)
{
    X509 *certificate;
    EVP_PKEY *key;
    texts->derived = token_derive_identity(texts->token, &certificate, &key) &&
                     make_identity(certificate, key, NULL, &texts->identity) &&
                     (texts->ca = pem_of(certificate, NULL)) && (texts->certificate = strdup(texts->ca)) &&
                     (texts->key = pem_of(NULL, key));
    const char *cause = ERR_reason_error_string(ERR_peek_last_error());
    EVP_PKEY_free(key);
    X509_free(certificate);
    ERR_clear_error();
    if (!texts->derived)
        return error_set(
            error, DTF_FAILED_PRECONDITION,
            "derive an Ed25519 key from the token: %s; if OpenSSL's policy forbids those, use \"tls\"",
            cause ? cause : "out of memory");
    return DTF_OK;
}

dtf_code credential_files_read(const struct credential_paths *files, struct credential_texts *texts,
                               dtf_error *error)
{
    *texts = (struct credential_texts){0};
    dtf_code code = read_token(files, texts, error);
    if (code != DTF_OK)
        return code;
    if (!files->ca)
        return texts->token ? derive_tls(texts, error) : DTF_OK;
    code = read_text(CA, files->ca, CREDENTIALS_MAX_PEM, &texts->ca, error);
    if (code == DTF_OK)
        code = read_text(CERTIFICATE, files->certificate, CREDENTIALS_MAX_PEM, &texts->certificate, error);
    if (code == DTF_OK)
        code = read_text(KEY, files->key, CREDENTIALS_MAX_PEM, &texts->key, error);
    return code == DTF_OK ? check_tls(files, texts, error) : code;
}

static void wipe(char *text)
{
    if (text)
        explicit_bzero(text, strlen(text));
    free(text);
}

void credential_texts_free(struct credential_texts *texts)
{
    wipe(texts->token);
    wipe(texts->ca);
    wipe(texts->certificate);
    wipe(texts->key);
    free(texts->token_origin);
    free(texts->own_certificate);
    SSL_CTX_free(texts->identity);
}
