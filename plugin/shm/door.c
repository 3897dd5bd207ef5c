#include "plugin/shm/door.h"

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
struct note {
    uint8_t token[WIRE_TOKEN_SIZE];
    struct iovec part;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static void note_init(struct note *note)
{
    *note = (struct note){.part = {note->token, sizeof note->token},
                          .message = {.msg_iov = &note->part,
                                      .msg_iovlen = 1,
                                      .msg_control = note->control,
                                      /* Without the padding, which has room for a second descriptor. */
                                      .msg_controllen = CMSG_LEN(sizeof(int))}};
}

dtf_code place_find(struct place *place, dtf_error *error)
{
    struct stat network;
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool found = fd >= 0 && read(fd, place->boot_id, sizeof place->boot_id) == sizeof place->boot_id &&
                 stat("/proc/self/ns/net", &network) == 0;
    if (found)
        place->network_namespace = network.st_ino;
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

static dtf_code give_up(int *fd, const char *step, dtf_error *error)
{
    error_format(error, DTF_UNAVAILABLE, "%s: %s", step, strerror(errno));
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    return DTF_UNAVAILABLE;
}

dtf_code door_open(uint64_t name, int *door, dtf_error *error)
{
    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    *door = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (*door < 0 || bind(*door, (struct sockaddr *)&address, size) != 0 ||
        listen(*door, MAX_CALLERS - 1) != 0)
        return give_up(door, "listen on a local socket", error);
    return DTF_OK;
}

dtf_code door_knock(uint64_t name, const uint8_t token[WIRE_TOKEN_SIZE], int segment, int *connection,
                    dtf_error *error)
{
    struct note note;
    note_init(&note);
    memcpy(note.token, token, sizeof note.token);
    struct cmsghdr *header = CMSG_FIRSTHDR(&note.message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof segment), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &segment, sizeof segment);

    struct sockaddr_un address;
    socklen_t size = address_of(name, &address);
    *connection = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (*connection < 0 || connect(*connection, (struct sockaddr *)&address, size) != 0 ||
        sendmsg(*connection, &note.message, MSG_NOSIGNAL) != sizeof note.token)
        return give_up(connection, "connect to the other end's local socket", error);
    return DTF_OK;
}

/* The segment's descriptor, or -1 for a caller without the token. */
static int read_note(int connection, const uint8_t token[WIRE_TOKEN_SIZE])
{
    struct note note;
    note_init(&note);
    ssize_t size = recvmsg(connection, &note.message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(&note.message);
    int segment = -1;
    if (!header || header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(sizeof segment))
        return -1;
    memcpy(&segment, CMSG_DATA(header), sizeof segment);
    if (wire_token_matches(token, (dtf_bytes){note.token, (size_t)size}))
        return segment;
    close(segment);
    return -1;
}

dtf_code door_admit(int door, const uint8_t token[WIRE_TOKEN_SIZE], int *connection, int *segment,
                    dtf_error *error)
{
    for (int caller = 0; caller < MAX_CALLERS; caller++) {
        *connection = accept4(door, NULL, NULL, SOCKET_FLAGS);
        if (*connection < 0 && errno != EAGAIN)
            return give_up(connection, "accept on a local socket", error);
        if (*connection < 0)
            break;
        *segment = read_note(*connection, token);
        if (*segment >= 0)
            return DTF_OK;
        close(*connection);
        *connection = -1;
    }
    return error_set(error, DTF_UNAVAILABLE,
                     "no connection to the local socket presented the handshake's token");
}
