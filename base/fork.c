#include "base/fork.h"

#include "base/error.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

bool fork_is_child;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Held across a fork. */
static LIST_HEAD(, fork_sockets) to_close;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* The number stays taken, so that what still remembers it can't reach a file that the child opens. */
static void let_go(int fd, const struct socket_ends *ends, void *placeholder)
{
    const struct fork_sockets *sockets;
    LIST_FOREACH(sockets, &to_close, link)
        if (socket_end_matches(sockets->end, sockets->is_remote ? ends->remote : ends->local))
            dup3(*(int *)placeholder, fd, O_CLOEXEC);
}

static void become_child(void)
{
    int placeholder = fork_is_child || LIST_EMPTY(&to_close) ? -1 : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (placeholder >= 0) {
        sockets_visit(let_go, &placeholder);
        close(placeholder);
    }
    fork_is_child = true;
    release_lock();
}

static void install_handlers(void)
{
    pthread_atfork(take_lock, release_lock, become_child);
}

void fork_watch(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
}

dtf_code fork_refuse(const char *operation, dtf_error *error)
{
    return error_set(
        error, DTF_FAILED_PRECONDITION,
        "%s: this process is a fork of one that has used dtf, and gRPC does not survive a fork; fork "
        "before the first node is created, or exec in the child (\"spawn\" in Python)",
        operation);
}

void fork_close_in_child(struct fork_sockets *sockets, struct socket_end end, bool is_remote)
{
    take_lock();
    if (sockets->end.port != 0)
        LIST_REMOVE(sockets, link);
    sockets->end = end;
    sockets->is_remote = is_remote;
    if (end.port != 0)
        LIST_INSERT_HEAD(&to_close, sockets, link);
    release_lock();
}
