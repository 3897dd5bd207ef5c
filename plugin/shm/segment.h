/* The memory that the two ends of a session share. It is an anonymous file, so it goes with its last user.
 * The other end can write any of it at any time: read a value once, and check it before use. Both ends run on
 * one kernel, so integers are in its byte order. */
#ifndef DTF_SHM_SEGMENT_H
#define DTF_SHM_SEGMENT_H

#include "base/macros.h"
#include "plugin/transfer/wire.h"

#include <stdalign.h>
#include <stdatomic.h>

#define RING_ENTRIES 256
/* Small enough to stay in a core's cache. Its pages exist only once they have been used. */
#define RING_DATA_SIZE MIB
#define CACHE_LINE 64

enum entry_kind {
    ENTRY_FRAME = 1, /* `source` is the frame's index. */
    ENTRY_IN_PLACE,  /* `source` is the chunk's address in the sender, for process_vm_readv. */
    ENTRY_IN_RING    /* `source` is its offset in the ring. */
};

/* A chunk says which fetch it is for, and never where it goes: the receiver looks that up. */
struct entry {
    uint32_t kind;
    uint32_t length;
    uint64_t source;
    uint64_t id;
    uint64_t offset;
};

/* One direction of the lane. The counts wrap. An end that sets `asleep` polls once more before it sleeps, and
 * the end that clears it writes to the socket. */
struct ring {
    alignas(CACHE_LINE) _Atomic uint32_t posted;
    _Atomic uint32_t closed; /* The sender has returned its buffers to its host. */
    _Atomic uint32_t receiver_asleep;

    alignas(CACHE_LINE) _Atomic uint32_t taken;
    _Atomic uint32_t can_read; /* The kernel lets the receiver read the sender's memory. */
    _Atomic uint32_t reading;
    _Atomic uint32_t sender_asleep;

    alignas(CACHE_LINE) struct entry entries[RING_ENTRIES];
    uint8_t frames[WIRE_MAX_WINDOW][WIRE_FRAME_SIZE];
    uint8_t data[RING_DATA_SIZE];
};

struct segment {
    /* The offer's secret word. A listener's name is public, so any process can bind it later. */
    _Atomic uint64_t proof;
    struct ring from_offerer;
    struct ring from_answerer;
};

/* Gives a descriptor, which the caller closes. */
dtf_code segment_create(int *fd, dtf_error *error);
/* Refuses a file of another size, or one that could shrink and so raise SIGBUS. */
dtf_code segment_map(int fd, struct segment **segment, dtf_error *error);
void segment_unmap(struct segment *segment);

/* Whether the other end sleeps, and this caller is the one to wake it. */
static inline bool ring_claim_wake(_Atomic uint32_t *asleep)
{
    return atomic_load(asleep) && atomic_exchange(asleep, 0);
}

#endif
