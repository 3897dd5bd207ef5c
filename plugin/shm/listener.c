#include "plugin/shm/listener.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_CALLERS 16
#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* A token, and one descriptor. */
struct token_message {
    uint8_t token[WIRE_TOKEN_SIZE];
    struct iovec part;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header;
};

static void message_init(struct token_message *message)
{
    *message =
        (struct token_message){.part = {message->token, sizeof message->token},
                               .header = {.msg_iov = &message->part,
                                          .msg_iovlen = 1,
                                          .msg_control = message->control,
                                          /* Without the padding, which has room for a second descriptor. */
                                          .msg_controllen = CMSG_LEN(sizeof(int))}};
}

dtf_code host_id_find(struct host_id *host, dtf_error *error)
{
    struct stat network;
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool found = fd >= 0 && read(fd, host->boot_id, sizeof host->boot_id) == sizeof host->boot_id &&
                 stat("/proc/self/ns/net", &network) == 0;
    if (found)
        host->network_namespace = network.st_ino;
    else
        error_format(error, DTF_UNAVAILABLE, "identify this host: %s; check that /proc is mounted",
                     strerror(errno));
    if (fd >= 0)
        close(fd);
    return found ? DTF_OK : DTF_UNAVAILABLE;
}

static socklen_t address_of(uint64_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "dtf-shm-%016" PRIx64, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static dtf_code close_and_fail(int *fd, const char *step, dtf_error *error)
{
    error_format(error, DTF_UNAVAILABLE, "%s: %s", step, strerror(errno));
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return DTF_UNAVAILABLE;
}

dtf_code listener_open(uint64_t name, int *listener, dtf_error *error)
{
    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    *listener = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (*listener < 0 || bind(*listener, (struct sockaddr *)&address, size) != 0 ||
        listen(*listener, MAX_CALLERS - 1) != 0)
        return close_and_fail(listener, "listen on a local socket", error);
    return DTF_OK;
}

dtf_code listener_connect(uint64_t name, const uint8_t token[WIRE_TOKEN_SIZE], int segment, int *connection,
                          dtf_error *error)
{
    struct token_message message;
    message_init(&message);
    memcpy(message.token, token, sizeof message.token);
    struct cmsghdr *header = CMSG_FIRSTHDR(&message.header);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof segment), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &segment, sizeof segment);

    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    *connection = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (*connection < 0 || connect(*connection, (struct sockaddr *)&address, size) != 0 ||
        sendmsg(*connection, &message.header, MSG_NOSIGNAL) != sizeof message.token)
        return close_and_fail(connection, "connect to the other end's local socket", error);
    return DTF_OK;
}

/* The segment's descriptor, or -1 for a caller without the token. */
static int read_message(int connection, const uint8_t token[WIRE_TOKEN_SIZE])
{
    struct token_message message;
    message_init(&message);
    ssize_t size = recvmsg(connection, &message.header, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(&message.header);
    int segment = -1;
    if (!header || header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(sizeof segment))
        return -1;
    memcpy(&segment, CMSG_DATA(header), sizeof segment);
    if (wire_token_matches(token, (dtf_bytes){message.token, (size_t)size}))
        return segment;
    close(segment);
    return -1;
}

dtf_code listener_accept(int listener, const uint8_t token[WIRE_TOKEN_SIZE], int *connection, int *segment,
                         dtf_error *error)
{
    for (int caller = 0; caller < MAX_CALLERS; caller++) {
        *connection = accept4(listener, NULL, NULL, SOCKET_FLAGS);
        if (*connection < 0 && errno != EAGAIN)
            return close_and_fail(connection, "accept on a local socket", error);
        if (*connection < 0)
            break;
        *segment = read_message(*connection, token);
        if (*segment >= 0)
            return DTF_OK;
        close(*connection);
        *connection = -1;
    }
    return error_set(error, DTF_UNAVAILABLE,
                     "no connection to the local socket presented the handshake's token");
}
