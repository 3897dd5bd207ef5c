/* A payload that every router serves by itself, so that a path to it can be tested with a real transfer. */
#ifndef DTF_HOST_ROUTER_PROBE_H
#define DTF_HOST_ROUTER_PROBE_H

#include <dtf/plugin.h>

#include <stdbool.h>
#include <string.h>

/* Shorter than any tensor's key. */
#define PROBE_KEY "probe"
#define PROBE_KEY_SIZE (sizeof PROBE_KEY - 1)
#define PROBE_SIZE (1 << 20)

static inline bool probe_is_asked_for(dtf_bytes key)
{
    return key.size == PROBE_KEY_SIZE && memcmp(key.data, PROBE_KEY, PROBE_KEY_SIZE) == 0;
}

/* PROBE_SIZE bytes, the same in every release. The reply has no metadata. */
const void *probe_payload(void);

void probe_reply(const dtf_plugin_ops *ops, dtf_request *request);

#endif
