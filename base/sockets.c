#include "base/sockets.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MAPPED_PREFIX "::ffff:"

struct socket_end socket_end_parse(const char *text)
{
    struct socket_end end = {0};
    char host[INET6_ADDRSTRLEN] = MAPPED_PREFIX;
    /* Some releases escape the bracket. */
    bool read = sscanf(text, "ipv4:%15[0-9.]", host + strlen(MAPPED_PREFIX)) == 1 ||
                sscanf(text, "ipv6:[%45[0-9a-f:.]", host) == 1 ||
                sscanf(text, "ipv6:%%5B%45[0-9a-f:.]", host) == 1;
    if (read && inet_pton(AF_INET6, host, &end.address) == 1)
        end.port = (uint16_t)strtoul(strrchr(text, ':') + 1, NULL, 10);
    return end;
}

bool socket_end_matches(struct socket_end wanted, struct socket_end end)
{
    return wanted.port != 0 && wanted.port == end.port &&
           (IN6_IS_ADDR_UNSPECIFIED(&wanted.address) || IN6_ARE_ADDR_EQUAL(&wanted.address, &end.address));
}

static struct socket_end read_end(int fd, bool remote)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } name = {.v6 = {0}};
    socklen_t size = sizeof name;
    struct socket_end end = {0};
    if ((remote ? getpeername(fd, &name.any, &size) : getsockname(fd, &name.any, &size)) != 0)
        return end;
    if (name.any.sa_family == AF_INET6)
        return (struct socket_end){name.v6.sin6_addr, ntohs(name.v6.sin6_port)};
    end.port = ntohs(name.v4.sin_port);
    end.address.s6_addr32[3] = name.v4.sin_addr.s_addr;
    end.address.s6_addr32[2] = name.v4.sin_addr.s_addr == htonl(INADDR_ANY) ? 0 : htonl(UINT16_MAX);
    return end;
}

/* False if `fd` is no TCP socket. */
static bool socket_read_ends(int fd, struct socket_ends *ends)
{
    int protocol = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol}) != 0 ||
        protocol != IPPROTO_TCP)
        return false;
    *ends = (struct socket_ends){read_end(fd, false), read_end(fd, true)};
    return true;
}

void sockets_visit(void (*visit)(int fd, const struct socket_ends *ends, void *context), void *context)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct socket_ends ends;
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && socket_read_ends(fd, &ends))
            visit(fd, &ends, context);
    }
    closedir(folder);
}

struct wanted_ends {
    const struct socket_end *local, *remote;
};

static bool is_wanted(const struct wanted_ends *wanted, const struct socket_ends *ends)
{
    return ends->remote.port != 0 && (!wanted->local || socket_end_matches(*wanted->local, ends->local)) &&
           (!wanted->remote || socket_end_matches(*wanted->remote, ends->remote));
}

/* Through a descriptor of our own, since the owner may close this one meanwhile and its number be reused. */
static void break_if_stuck(int fd, const struct socket_ends *ends, void *wanted)
{
    int own = is_wanted(wanted, ends) ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (own < 0)
        return;
    struct socket_ends now;
    int unsent = 0;
    if (socket_read_ends(own, &now) && is_wanted(wanted, &now) && ioctl(own, SIOCOUTQNSD, &unsent) == 0 &&
        unsent > 0)
        shutdown(own, SHUT_RDWR);
    close(own);
}

void sockets_break_stuck(const struct socket_end *local, const struct socket_end *remote)
{
    sockets_visit(break_if_stuck, &(struct wanted_ends){local, remote});
}

struct tally {
    struct wanted_ends wanted;
    uint64_t bytes;
};

static void add_acknowledged(int fd, const struct socket_ends *ends, void *context)
{
    struct tally *tally = context;
    struct tcp_info info = {0};
    if (is_wanted(&tally->wanted, ends) &&
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0)
        tally->bytes += info.tcpi_bytes_acked;
}

uint64_t sockets_bytes_acknowledged(const struct socket_end *local, const struct socket_end *remote)
{
    struct tally tally = {{local, remote}, 0};
    sockets_visit(add_acknowledged, &tally);
    return tally.bytes;
}

void address_format(const char *host, uint16_t port, char text[ADDRESS_SIZE])
{
    bool ipv6 = strchr(host, ':') != NULL;
    snprintf(text, ADDRESS_SIZE, "%s%.*s%s:%u", ipv6 ? "[" : "", ADDRESS_MAX_HOST, host, ipv6 ? "]" : "",
             port);
}
