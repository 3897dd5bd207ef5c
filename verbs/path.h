/* What one end must know to connect a queue pair, and how it is derived without the connection manager. */
#ifndef DTF_VERBS_PATH_H
#define DTF_VERBS_PATH_H

#include "verbs/port.h"

/* A port, as the other end sees it. */
struct port_address {
    union ibv_gid gid;
    uint8_t gid_type;
    uint16_t lid;
    enum ibv_mtu mtu;
};

struct path {
    struct ibv_ah_attr route;
    enum ibv_mtu mtu;
    uint16_t pkey_index;
    uint32_t remote_qp;
    uint32_t receive_psn;
    uint32_t send_psn;
};

bool path_may_exist(const struct port_address *a, const struct port_address *b);
/* Fails, naming both ports, where they can't possibly reach each other. */
dtf_code path_check(const struct port *port, const struct port_address *remote, dtf_error *error);

struct ibv_ah_attr path_route(const struct port *port, const struct port_address *remote);
/* Has the kernel find the Ethernet address behind a RoCE route, so that queue_pair_connect need not. Any
 * thread. It blocks for a second if no one answers. */
dtf_code path_resolve(const struct port *port, struct ibv_ah_attr route, dtf_error *error);

#endif
