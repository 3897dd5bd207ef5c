/* How two processes on one host find each other: a socket in the abstract namespace, which leaves no file.
 * The offering end listens for one session. The answering end connects and sends the token and the segment
 * before it answers, so neither end ever waits. Descriptors are non-blocking, and the caller's to close. */
#ifndef DTF_SHM_DOOR_H
#define DTF_SHM_DOOR_H

#include "plugin/transfer/wire.h"

/* Two processes can reach each other's sockets if these are equal. */
struct place {
    char boot_id[36];
    uint64_t network_namespace;
};

dtf_code place_find(struct place *place, dtf_error *error);

/* `name` must be random. */
dtf_code door_open(uint64_t name, int *door, dtf_error *error);
dtf_code door_knock(uint64_t name, const uint8_t token[WIRE_TOKEN_SIZE], int segment, int *connection,
                    dtf_error *error);
/* Drops connections that don't present the token. */
dtf_code door_admit(int door, const uint8_t token[WIRE_TOKEN_SIZE], int *connection, int *segment,
                    dtf_error *error);

#endif
