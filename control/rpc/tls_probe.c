#include "control/rpc/tls_probe.h"

#include "base/clock.h"

#include <errno.h>
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_GREETING 4096
#define RECORD_ALERT 21
#define RECORD_HANDSHAKE 22

struct greeting {
    int size;
    char data[MAX_GREETING];
};

static bool make_greeting(struct greeting *greeting)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = context ? SSL_new(context) : NULL;
    greeting->size = 0;
    if (ssl) {
        SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
        if (SSL_get_rbio(ssl) && SSL_get_wbio(ssl) && SSL_connect(ssl) < 0)
            greeting->size = BIO_read(SSL_get_wbio(ssl), greeting->data, sizeof greeting->data);
    }
    SSL_free(ssl);
    SSL_CTX_free(context);
    ERR_clear_error();
    return greeting->size > 0;
}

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

static enum tls_answer greet(const struct addrinfo *server, const struct greeting *greeting,
                             uint64_t deadline_ns)
{
    int fd = socket(server->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return TLS_ANSWER_NONE;
    unsigned char first;
    bool answered = (connect(fd, server->ai_addr, server->ai_addrlen) == 0 || errno == EINPROGRESS) &&
                    await(fd, POLLOUT, deadline_ns) &&
                    send(fd, greeting->data, (size_t)greeting->size, MSG_NOSIGNAL) == greeting->size &&
                    await(fd, POLLIN, deadline_ns) && recv(fd, &first, 1, 0) == 1;
    close(fd);
    if (!answered)
        return TLS_ANSWER_NONE;
    return first == RECORD_HANDSHAKE || first == RECORD_ALERT ? TLS_ANSWER_TLS : TLS_ANSWER_PLAIN;
}

enum tls_answer tls_probe(const char *address)
{
    struct greeting greeting;
    struct addrinfo *list = make_greeting(&greeting) ? resolve(address) : NULL;
    if (!list)
        return TLS_ANSWER_NONE;
    uint64_t deadline_ns = clock_now() + TLS_PROBE_TIMEOUT_MS * NS_PER_MS;
    enum tls_answer answer = TLS_ANSWER_NONE;
    for (const struct addrinfo *server = list; server && answer == TLS_ANSWER_NONE; server = server->ai_next)
        answer = greet(server, &greeting, deadline_ns);
    freeaddrinfo(list);
    return answer;
}
