/* A real gRPC server and client on loopback, which say what a test wants them to. */
#ifndef DTF_TESTS_CALLS_MOCK_H
#define DTF_TESTS_CALLS_MOCK_H

#include "control/rpc/client.h"
#include "control/rpc/message.h"
#include "control/rpc/server.h"
#include "control/transfer/grpc/payloads.h"
#include "node.pb-c.h"
#include "tests/control/fixture.h"

struct mock {
    struct rpc *rpc;
    struct credentials *credentials;
    struct server *server;
    struct client *client;
    char address[64];
};

/* The methods' context is the mock. */
struct mock *mock_start(const struct server_method *methods);
void mock_destroy(struct mock *mock);

/* Keeps the call unanswered until its caller gives up. From `serve` only. */
void mock_hold(struct server_call *call);

grpc_byte_buffer *mock_bytes(const void *data, size_t size);

void await_count(const atomic_uint *count, unsigned wanted);

#endif
