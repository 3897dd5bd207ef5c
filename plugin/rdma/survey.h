/* What this machine offers, and what the plugin would make of it. */
#ifndef DTF_RDMA_SURVEY_H
#define DTF_RDMA_SURVEY_H

#include "verbs/inventory.h"
#include "verbs/port.h"

#include <stdio.h>

/* Why a port is used, or is not. */
enum port_verdict {
    PORT_HAS_OWN_ADDRESS,
    PORT_IS_FASTEST,
    PORT_NOT_REQUESTED, /* From here on, it is not. */
    PORT_NOT_ACTIVE,
    PORT_HAS_NO_GID,
    PORT_HAS_NO_ADDRESS,
    PORT_IS_SLOWER,
    PORT_IS_SURPLUS,
    PORT_NOT_OPENED
};

struct survey {
    const struct port_options *wanted;
    struct inventory *inventory;
    struct own_addresses own;
    struct port chosen[PORTS_MAX];
    unsigned chosen_count;
};

/* The object of dtf_plugin_ops.survey. */
char *survey_json(const struct port_options *wanted);

/* `gid` becomes the one that the port would use, or NULL. */
enum port_verdict survey_judge(const struct survey *survey, const struct inventory_device *device,
                               const struct inventory_port *port, const struct ibv_gid_entry **gid);

/* findings.c: the items of the object's "findings". */
void findings_write(FILE *out, const struct survey *survey);

#endif
