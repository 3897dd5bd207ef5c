#include "control/rpc/address.h"

#include "base/error.h"
#include "base/sockets.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* connect() wants a port, though a route doesn't depend on it. */
#define DISCARD_PORT 9

static int resolve(const char *host, uint16_t port, int type, struct addrinfo **list)
{
    char service[sizeof "65535"];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_socktype = type, .ai_flags = AI_NUMERICSERV};
    return getaddrinfo(host, service, &hints, list);
}

/* Returns 0 or an errno. */
static int try_bind(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, address->ai_socktype | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    int on = 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    int failure = bind(fd, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    close(fd);
    return failure;
}

dtf_code address_check_free(const char *host, uint16_t port, dtf_error *error)
{
    char text[ADDRESS_SIZE];
    address_format(host, port, text);
    struct addrinfo *list;
    int status = resolve(host, port, SOCK_STREAM, &list);
    if (status != 0)
        return error_set(error, DTF_UNAVAILABLE,
                         "listen on %s: the host can't be resolved (%s); check its name", text,
                         gai_strerror(status));
    /* One address of a name is enough, unless another server has the port on one of the others. */
    bool bound = false;
    int failure = 0;
    for (struct addrinfo *address = list; address && failure != EADDRINUSE; address = address->ai_next) {
        failure = try_bind(address);
        bound = bound || failure == 0;
    }
    freeaddrinfo(list);
    if (failure == EADDRINUSE)
        return error_set(error, DTF_UNAVAILABLE,
                         "listen on %s: the port is in use; stop the program that has it, or choose another",
                         text);
    if (bound)
        return DTF_OK;
    if (failure == EADDRNOTAVAIL)
        return error_set(error, DTF_UNAVAILABLE,
                         "listen on %s: that is not an address of this machine; check the task, or name a "
                         "local address in \"listen\"",
                         text);
    return error_set(error, DTF_UNAVAILABLE, "listen on %s: %s", text, strerror(failure));
}

static bool is_wildcard(const struct addrinfo *address)
{
    if (address->ai_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)(void *)address->ai_addr)->sin6_addr);
    return ((const struct sockaddr_in *)(void *)address->ai_addr)->sin_addr.s_addr == htonl(INADDR_ANY);
}

bool address_is_own(const char *host)
{
    struct addrinfo *list;
    if (resolve(host, 0, SOCK_DGRAM, &list) != 0)
        return false;
    bool own = false;
    for (struct addrinfo *address = list; address && !own; address = address->ai_next)
        own = !is_wildcard(address) && try_bind(address) == 0;
    freeaddrinfo(list);
    return own;
}

bool address_is_numeric(const char *host)
{
    struct addrinfo *list;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &list) != 0)
        return false;
    freeaddrinfo(list);
    return true;
}

static bool is_loopback(const struct addrinfo *address)
{
    if (address->ai_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)(void *)address->ai_addr)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)(void *)address->ai_addr)->sin_addr.s_addr) >>
               IN_CLASSA_NSHIFT ==
           IN_LOOPBACKNET;
}

bool address_is_loopback(const char *host)
{
    struct addrinfo *list;
    if (resolve(host, 0, SOCK_STREAM, &list) != 0)
        return false;
    bool loopback = true;
    for (struct addrinfo *address = list; address; address = address->ai_next)
        loopback = loopback && is_loopback(address);
    freeaddrinfo(list);
    return loopback;
}

bool address_hides_machine(const char *host)
{
    return !address_is_numeric(host) && !strcasestr(host, "localhost") && !strcasestr(host, "loopback") &&
           address_is_loopback(host);
}

bool address_towards(const char *host, char *own, size_t size)
{
    struct addrinfo *list;
    if (resolve(host, DISCARD_PORT, SOCK_DGRAM, &list) != 0)
        return false;
    bool found = false;
    for (struct addrinfo *address = list; address && !found; address = address->ai_next) {
        int fd = socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        if (fd < 0)
            continue;
        struct sockaddr_storage source;
        socklen_t length = sizeof source;
        found = connect(fd, address->ai_addr, address->ai_addrlen) == 0 &&
                getsockname(fd, (struct sockaddr *)&source, &length) == 0 &&
                getnameinfo((struct sockaddr *)&source, length, own, (socklen_t)size, NULL, 0,
                            NI_NUMERICHOST) == 0;
        close(fd);
    }
    freeaddrinfo(list);
    return found;
}
