#include "tests/control/unary.h"

#include "base/error.h"
#include "control/rpc/message.h"

#include <stdlib.h>

struct unary {
    const ProtobufCMessageDescriptor *response_type;
    void *response;
    client_response_fn done;
    void *context;
};

static void on_unary_message(void *context, struct client_call *call, grpc_byte_buffer *message)
{
    (void)call;
    struct unary *unary = context;
    unary->response = message_unpack(unary->response_type, message);
}

static void on_unary_closed(void *context, const dtf_error *error)
{
    struct unary *unary = context;
    dtf_error garbled;
    if (!error && !unary->response) {
        error_format(&garbled, DTF_INTERNAL, "the reply is not a %s", unary->response_type->name);
        error = &garbled;
    }
    unary->done(unary->context, error, error ? NULL : unary->response);
    message_free(unary->response);
    free(unary);
}

dtf_code client_unary(struct client *client, const struct client_target *target,
                      const ProtobufCMessage *request, const ProtobufCMessageDescriptor *response_type,
                      client_response_fn done, void *context, dtf_error *error)
{
    static const struct client_events events = {.on_message = on_unary_message, .on_closed = on_unary_closed};
    struct unary *unary = malloc(sizeof *unary);
    if (!unary)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    *unary = (struct unary){.response_type = response_type, .done = done, .context = context};
    grpc_byte_buffer *packed = message_pack(request);
    struct client_call *call;
    dtf_code code = client_send(client, target, packed, &events, unary, &call, error);
    grpc_byte_buffer_destroy(packed);
    if (code != DTF_OK)
        free(unary);
    return code;
}
