/* How two processes on one host find each other: a socket in the abstract namespace, which leaves no file.
 * The offering end listens for one session. The answering end connects and sends the token and the segment
 * before it answers, so neither end ever waits. Descriptors are non-blocking, and the caller's to close. */
#ifndef DTF_SHM_LISTENER_H
#define DTF_SHM_LISTENER_H

#include "plugin/transfer/wire.h"

/* Two processes can reach each other's sockets if these are equal. */
struct host_id {
    char boot_id[36];
    uint64_t network_namespace;
};

dtf_code host_id_find(struct host_id *host, dtf_error *error);

/* `name` must be random. */
dtf_code listener_open(uint64_t name, int *listener, dtf_error *error);
dtf_code listener_connect(uint64_t name, const uint8_t token[WIRE_TOKEN_SIZE], int segment, int *connection,
                          dtf_error *error);
/* Drops connections that don't present the token. */
dtf_code listener_accept(int listener, const uint8_t token[WIRE_TOKEN_SIZE], int *connection, int *segment,
                         dtf_error *error);

#endif
