#include "host/router/probe.h"

#include "base/buffer.h"

#include <pthread.h>

/* It takes no memory until it is asked for. */
static uint8_t payload[PROBE_SIZE];

static void fill_payload(void)
{
    for (uint32_t i = 0; i < PROBE_SIZE; i++)
        payload[i] = (uint8_t)(i * 2654435761U >> 24);
}

const void *probe_payload(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_payload);
    return payload;
}

void probe_reply(const dtf_plugin_ops *ops, dtf_request *request)
{
    dtf_reply reply = {.struct_size = sizeof reply};
    buffer_set_host(&reply.buffer, DTF_ACCESS_SEND, (void *)probe_payload(), PROBE_SIZE);
    ops->reply(request, &reply);
}
