#include "control/rpc/tls_probe.h"

#include "base/clock.h"
#include "control/rpc/token.h"

#include <errno.h>
#include <netdb.h>
#include <openssl/err.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PIECE_SIZE 4096
#define RECORD_ALERT 21
#define RECORD_HANDSHAKE 22
#define HTTP2_PROTOCOL "\2h2"
#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

static struct addrinfo *resolve(const char *address)
{
    const char *colon = strrchr(address, ':');
    if (!colon)
        return NULL;
    int brackets = address[0] == '[';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *list;
    return getaddrinfo(host, colon + 1, &hints, &list) == 0 ? list : NULL;
}

static bool await(int fd, short event, uint64_t deadline_ns)
{
    struct pollfd wanted = {.fd = fd, .events = event};
    uint64_t now = clock_now();
    return now < deadline_ns && poll(&wanted, 1, (int)((deadline_ns - now) / NS_PER_MS)) == 1;
}

/* OpenSSL has buffers and not the socket, as its writes would raise SIGPIPE. */
static bool send_pending(SSL *ssl, int fd, uint64_t deadline_ns)
{
    char piece[PIECE_SIZE];
    for (int size; (size = BIO_read(SSL_get_wbio(ssl), piece, sizeof piece)) > 0;)
        if (!await(fd, POLLOUT, deadline_ns) || send(fd, piece, (size_t)size, MSG_NOSIGNAL) != size)
            return false;
    return true;
}

/* A server that admits us sends its HTTP/2 settings. */
static enum tls_answer converse(SSL *ssl, int fd, uint64_t deadline_ns)
{
    enum tls_answer if_ended = TLS_ANSWER_NONE;
    bool prefaced = false;
    for (;;) {
        unsigned char piece[PIECE_SIZE];
        ERR_clear_error();
        int result =
            prefaced ? SSL_read(ssl, piece, 1) : SSL_write(ssl, HTTP2_PREFACE, strlen(HTTP2_PREFACE));
        if (result > 0 && prefaced)
            return TLS_ANSWER_ADMITTED;
        if (result <= 0 && SSL_get_error(ssl, result) != SSL_ERROR_WANT_READ)
            return if_ended;
        prefaced = prefaced || result > 0;
        bool sent = send_pending(ssl, fd, deadline_ns);
        if (sent && result > 0)
            continue;
        if (!await(fd, POLLIN, deadline_ns))
            return TLS_ANSWER_NONE;
        ssize_t size = recv(fd, piece, sizeof piece, 0);
        if (size <= 0)
            return if_ended;
        if (if_ended == TLS_ANSWER_NONE && piece[0] != RECORD_HANDSHAKE && piece[0] != RECORD_ALERT)
            return TLS_ANSWER_PLAIN;
        if_ended = TLS_ANSWER_REFUSED;
        BIO_write(SSL_get_rbio(ssl), piece, (int)size);
    }
}

static enum tls_answer visit(const struct addrinfo *server, SSL_CTX *context, uint64_t deadline_ns)
{
    int fd = socket(server->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return TLS_ANSWER_NONE;
    enum tls_answer answer = TLS_ANSWER_NONE;
    SSL *ssl = SSL_new(context);
    if (ssl) {
        SSL_set_connect_state(ssl);
        SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
        if (SSL_get_rbio(ssl) && SSL_get_wbio(ssl) &&
            SSL_set_alpn_protos(ssl, (const unsigned char *)HTTP2_PROTOCOL, strlen(HTTP2_PROTOCOL)) == 0 &&
            (connect(fd, server->ai_addr, server->ai_addrlen) == 0 || errno == EINPROGRESS))
            answer = converse(ssl, fd, deadline_ns);
        X509 *certificate = sk_X509_value(SSL_get_peer_cert_chain(ssl), 0);
        if (certificate && token_made_certificate(certificate))
            answer = TLS_ANSWER_TOKEN;
    }
    SSL_free(ssl);
    close(fd);
    return answer;
}

enum tls_answer tls_probe(const char *address, SSL_CTX *identity)
{
    struct addrinfo *list = resolve(address);
    if (!list)
        return TLS_ANSWER_NONE;
    SSL_CTX *nobody = identity ? NULL : SSL_CTX_new(TLS_client_method());
    uint64_t deadline_ns = clock_now() + TLS_PROBE_TIMEOUT_MS * NS_PER_MS;
    enum tls_answer answer = TLS_ANSWER_NONE;
    for (const struct addrinfo *server = list; server && answer == TLS_ANSWER_NONE; server = server->ai_next)
        answer = visit(server, identity ? identity : nobody, deadline_ns);
    SSL_CTX_free(nobody);
    ERR_clear_error();
    freeaddrinfo(list);
    return answer;
}
