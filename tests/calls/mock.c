#include "tests/calls/mock.h"

#include "control/rpc/credentials.h"

#include <stdio.h>
#include <stdlib.h>

struct mock *mock_start(const struct server_method *methods)
{
    struct mock *mock = calloc(1, sizeof *mock);
    assert_ok(rpc_create(&mock->rpc, &error));
    assert_ok(credentials_load(&(struct credential_paths){0}, &mock->credentials, &error));
    struct server_setup setup = {.host = "127.0.0.1",
                                 .credentials = mock->credentials,
                                 .services = &methods,
                                 .service_count = methods ? 1 : 0,
                                 .context = mock};
    assert_ok(server_start(mock->rpc, &setup, &mock->server, &error));
    snprintf(mock->address, sizeof mock->address, "127.0.0.1:%u", server_port(mock->server));
    mock->client = client_create(mock->rpc, mock->credentials, NULL);
    return mock;
}

void mock_destroy(struct mock *mock)
{
    client_stop(mock->client);
    server_stop(mock->server);
    credentials_free(mock->credentials);
    rpc_destroy(mock->rpc);
    server_destroy(mock->server);
    client_destroy(mock->client);
    free(mock);
}

static void finish(void *call)
{
    server_call_finish(call, NULL);
}

void mock_hold(struct server_call *call)
{
    static const struct server_events events = {.on_cancelled = finish};
    server_call_watch(call, &events, call);
}

grpc_byte_buffer *mock_bytes(const void *data, size_t size)
{
    void *room;
    grpc_byte_buffer *bytes = message_create(size, &room);
    memcpy(room, data, size);
    return bytes;
}

void await_count(const atomic_uint *count, unsigned wanted)
{
    assert_eventually(*count >= wanted);
}
