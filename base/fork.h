/* What becomes of dtf in a forked child. It has none of the threads, and shares gRPC's descriptors with its
 * parent, so every use is refused there. It lets go of the sockets, so that the parent's port is freed, and
 * its peers learn of it, when the parent ends. */
#ifndef DTF_BASE_FORK_H
#define DTF_BASE_FORK_H

#include "base/sockets.h"

#include <dtf/error.h>

#include <sys/queue.h>

/* Call it before the process first has threads or sockets of dtf's. Any number of times. */
void fork_watch(void);

/* True in a child that was forked after that. */
extern bool fork_is_child __attribute__((visibility("hidden")));

/* Fails with DTF_FAILED_PRECONDITION. */
dtf_code fork_refuse(const char *operation, dtf_error *error);

/* The sockets with one end, which a child closes. Embedded in its owner; all zeros is one that names none. */
struct fork_sockets {
    LIST_ENTRY(fork_sockets) link;
    struct socket_end end;
    bool is_remote;
};

/* Any thread, under any lock. An `end` of none withdraws them, which the owner must do before it goes. */
void fork_close_in_child(struct fork_sockets *sockets, struct socket_end end, bool is_remote);

#endif
