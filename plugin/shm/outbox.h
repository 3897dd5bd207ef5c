/* The sending end of a ring. Writes and frames wait here, in order, until the ring has room for them, and
 * then until the receiver has taken them. */
#ifndef DTF_SHM_OUTBOX_H
#define DTF_SHM_OUTBOX_H

#include "plugin/shm/process.h"
#include "plugin/shm/segment.h"
#include "plugin/transfer/link.h"

#define OUTBOX_DEPTH 256

struct post {
    struct entry entry; /* What is left of it. */
    dtf_buffer source;  /* For a write. */
    uint32_t taken_at;  /* The ring's `taken` once this has been taken. */
    uint32_t writes;    /* For a frame: the writes before it. */
    bool report;
};

/* Set the first three, and leave the rest zero. The counts wrap. */
struct outbox {
    struct ring *ring;
    const struct process *process;
    struct link_events *events;

    struct post posts[OUTBOX_DEPTH];
    uint32_t queued;
    uint32_t pushed;
    uint32_t retired;
    uint32_t reports; /* Among those not retired. */

    uint32_t posted;
    uint32_t taken;
    uint32_t ring_filled;
    uint32_t ring_freed;
    uint32_t ring_ends[RING_ENTRIES]; /* ring_filled after each entry. */
};

unsigned outbox_room(const struct outbox *outbox);
/* As link_post. */
void outbox_post(struct outbox *outbox, const struct link_write *writes, unsigned count, const void *frame,
                 size_t size, bool report);
/* Reports what has been taken, and passes on what now fits. False if there was nothing to do. */
bool outbox_poll(struct outbox *outbox);
void outbox_arm(struct outbox *outbox);

#endif
