/* Finding TCP sockets among the process's descriptors by their addresses. gRPC doesn't give its own out. */
#ifndef DTF_BASE_SOCKETS_H
#define DTF_BASE_SOCKETS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#define ADDRESS_MAX_HOST 255
#define ADDRESS_SIZE (ADDRESS_MAX_HOST + sizeof "[]:65535")

/* Writes "HOST:PORT", with brackets around an IPv6 literal. */
void address_format(const char *host, uint16_t port, char text[ADDRESS_SIZE]);

/* An IPv4 address is mapped into IPv6. With the address all zeros it stands for any, and with port 0 for
 * none. */
struct socket_end {
    struct in6_addr address;
    uint16_t port;
};

struct socket_ends {
    struct socket_end local, remote;
};

/* Reads a peer as gRPC writes it, such as "ipv4:192.0.2.1:2222". Gives none if it is something else. */
struct socket_end socket_end_parse(const char *text);

bool socket_end_matches(struct socket_end wanted, struct socket_end end);

/* Visits each TCP socket. Needs /proc, and a descriptor to spare. */
void sockets_visit(void (*visit)(int fd, const struct socket_ends *ends, void *context), void *context);

/* Breaks the connections with that end, or those, if they hold bytes that the peer has not taken. gRPC can't
 * end a call while its write waits for room. */
void sockets_break_stuck(const struct socket_end *local, const struct socket_end *remote);

/* How many bytes the other end of that connection has acknowledged, or 0 if there is no such connection. */
uint64_t sockets_bytes_acknowledged(const struct socket_end *local, const struct socket_end *remote);

#endif
