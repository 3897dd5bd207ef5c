/* A bare call, for tests that speak a service's wire themselves. */
#ifndef DTF_TESTS_CONTROL_UNARY_H
#define DTF_TESTS_CONTROL_UNARY_H

#include "control/rpc/client.h"

/* For client_introduce: the incarnation 1, no flags, a name that is in no cluster, and no address. */
#define TEST_INTRODUCTION ((dtf_bytes){"\1\0\0\0\0\0\0\0\0test\0", 15})

/* `response` is of the given type, or NULL with an error, and is valid until this returns. */
typedef void (*client_response_fn)(void *context, const dtf_error *error, void *response);

/* One request and one response. If this returns DTF_OK, `done` runs exactly once. */
dtf_code client_unary(struct client *client, const struct client_target *target,
                      const ProtobufCMessage *request, const ProtobufCMessageDescriptor *response_type,
                      client_response_fn done, void *context, dtf_error *error);

#endif
