/* One end of a check: its addresses, and the configs of its nodes. */
#ifndef DTF_CLI_CHECK_END_H
#define DTF_CLI_CHECK_END_H

#include "base/sockets.h"
#include "cli/options.h"

#include <dtf/node.h>

#include <jansson.h>

enum side {
    LISTENER,
    CALLER,
    SIDES
};

/* The listener's TCP ports, as offsets from the one that the user named. */
enum port_use {
    PORT_CHANNEL,
    PORT_RDMA,
    PORT_PERFTEST
};

struct end {
    const struct options *options;
    enum side side;
    char listener_host[ADDRESS_MAX_HOST + 1]; /* As the user wrote it, without brackets. */
    char listener_ip[ADDRESS_MAX_HOST + 1];   /* Only at the caller. */
    char own_host[ADDRESS_MAX_HOST + 1];
    uint16_t first_port;
    json_t *credentials; /* The keys of --config that hold them. */
    json_t *plugin;      /* The entry of "transports". */
};

/* Call end_close whatever the result. */
dtf_code end_open(struct end *end, const struct options *options, dtf_error *error);
void end_close(struct end *end);

/* 0, for a free one, if the user named port 0. */
uint16_t end_port(const struct end *end, enum port_use use);

/* The config of this end's node for PORT_CHANNEL, which has no plugin, or for PORT_RDMA, which has no
 * fallback. `other` is the address of the other end's node, or NULL while that is unknown. */
dtf_code end_config(const struct end *end, enum port_use use, const char *other, dtf_config **config,
                    dtf_error *error);

/* Creates and starts that node. */
dtf_code end_start_node(const struct end *end, enum port_use use, const char *other, dtf_node **node,
                        dtf_error *error);

/* The task of that side's nodes. */
static inline const char *side_task(enum side side)
{
    return side == LISTENER ? "listener:0" : "caller:0";
}

static inline const char *side_name(enum side side)
{
    return side == LISTENER ? "listener" : "caller";
}

static inline enum side side_other(enum side side)
{
    return side == LISTENER ? CALLER : LISTENER;
}

#endif
