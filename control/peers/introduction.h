/* What a C node says of itself in the headers of each call.
 *
 *   u64 incarnation, little-endian; u8 flags; its name and its address, each ended by a NUL */
#ifndef DTF_CONTROL_PEERS_INTRODUCTION_H
#define DTF_CONTROL_PEERS_INTRODUCTION_H

#include "control/peers/identity.h"
#include "control/rpc/client.h"

enum introduction_flag {
    INTRODUCTION_LISTENS = 1,
    /* It has bound that very IP address and port, so no other process can be there. */
    INTRODUCTION_HOLDS_ADDRESS = 2,
    INTRODUCTION_ANY_PORT = 4 /* Its config gives it port 0. */
};

struct introduction {
    uint64_t incarnation;
    unsigned flags;
    const char *name;
    const char *address; /* Its task's, by its own config; empty if it has none. */
};

/* Has the node's later calls say how it stands now. */
void introduction_update(const struct identity *self, struct client *client);

/* The strings point into `bytes`. */
bool introduction_read(dtf_bytes bytes, struct introduction *introduction);

#endif
