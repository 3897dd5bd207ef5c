/* The process at the other end of a session. */
#ifndef DTF_SHM_NEIGHBOUR_H
#define DTF_SHM_NEIGHBOUR_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

struct neighbour {
    int socket; /* Carries wake-ups, and closes when the process ends. */
    pid_t pid;  /* 0 if it is in a PID namespace that we can't see into. */
    /* Readable once it has died, even if a child of its keeps the socket open. -1 before Linux 5.3. */
    int pidfd;
};

/* Finds `pid` and `pidfd` from `socket`. */
void neighbour_identify(struct neighbour *neighbour);
void neighbour_forget(struct neighbour *neighbour);

bool neighbour_has_gone(const struct neighbour *neighbour);
void neighbour_wake(const struct neighbour *neighbour);
/* Drains the wake-ups. False if the process has disconnected or died. */
bool neighbour_listen(const struct neighbour *neighbour);

/* Copies from its memory. False, with errno set, if not all could be, or if it has died meanwhile: its PID
 * may then be another process's. */
bool neighbour_read(const struct neighbour *neighbour, const struct iovec *to, const struct iovec *from,
                    unsigned count, size_t size);

#endif
