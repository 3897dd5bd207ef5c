/* Finding the ports that a node may use, opening them, and following their changes. All of it blocks. */
#ifndef DTF_VERBS_PORT_H
#define DTF_VERBS_PORT_H

#include "verbs/facts.h"

#include <dtf/error.h>

#define PORT_MAX_PKEYS 256

struct port {
    struct ibv_context *context;
    struct ibv_pd *pd;
    char name[IBV_SYSFS_NAME_MAX];
    uint8_t number;
    struct ibv_device_attr device;
    uint32_t max_message;
    int numa_node; /* Below 0 if unknown. */

    /* port_refresh changes these. */
    struct port_facts facts;
    uint16_t pkeys[PORT_MAX_PKEYS];
    size_t pkey_count;
};

bool port_options_allow(const struct port_options *wanted, const char *device, unsigned port);

/* Opens the ports that the options allow, also those that are down, and gives the best, best first. Options
 * that name something that doesn't exist are DTF_INVALID_ARGUMENT; a machine with no port is DTF_UNAVAILABLE.
 */
dtf_code ports_open(const struct port_options *wanted, struct port ports[PORTS_MAX], unsigned *count,
                    dtf_error *error);
/* Opens one of those that is not among the `known`. False if there is none. */
bool port_open_another(const struct port_options *wanted, const struct port *const *known,
                       unsigned known_count, struct port *port);
void port_close(struct port *port);

/* Reads `facts` again, except `is_secondary`. The partitions are slow to read, and change only with an event.
 */
void port_refresh(struct port *port, const struct port_options *wanted, const struct host_addresses *host,
                  bool reads_partitions);

#endif
