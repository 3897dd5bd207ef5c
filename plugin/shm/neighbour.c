#include "plugin/shm/neighbour.h"

#include "base/macros.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

void neighbour_identify(struct neighbour *neighbour)
{
    struct ucred credentials = {0};
    getsockopt(neighbour->socket, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials});
    neighbour->pid = credentials.pid;
    neighbour->pidfd = neighbour->pid > 0 ? (int)syscall(SYS_pidfd_open, neighbour->pid, 0) : -1;
}

void neighbour_forget(struct neighbour *neighbour)
{
    if (neighbour->socket >= 0) {
        /* Closing alone would not end a socket that a child of ours has inherited. */
        shutdown(neighbour->socket, SHUT_RDWR);
        close(neighbour->socket);
    }
    if (neighbour->pidfd >= 0)
        close(neighbour->pidfd);
}

void neighbour_wake(const struct neighbour *neighbour)
{
    send(neighbour->socket, "", 1, MSG_NOSIGNAL);
}

bool neighbour_has_gone(const struct neighbour *neighbour)
{
    struct pollfd signs[] = {{.fd = neighbour->socket, .events = POLLRDHUP},
                             {.fd = neighbour->pidfd, .events = POLLIN}};
    return poll(signs, COUNT_OF(signs), 0) > 0;
}

bool neighbour_listen(const struct neighbour *neighbour)
{
    char wakes[64];
    return recv(neighbour->socket, wakes, sizeof wakes, 0) > 0 || !neighbour_has_gone(neighbour);
}

bool neighbour_read(const struct neighbour *neighbour, const struct iovec *to, const struct iovec *from,
                    unsigned count, size_t size)
{
    ssize_t copied = process_vm_readv(neighbour->pid, to, count, from, count, 0);
    int failure = copied < 0 ? errno : (size_t)copied < size ? EFAULT : 0;
    errno = neighbour_has_gone(neighbour) ? ESRCH : failure;
    return errno == 0;
}
