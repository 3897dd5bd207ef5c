/* Finding paths through librdmacm. The queue pairs stay ours: it resolves the route and exchanges their
 * numbers. One thread uses it. */
#ifndef DTF_VERBS_CM_H
#define DTF_VERBS_CM_H

#include "verbs/path.h"

#define CM_TICKET_SIZE 24

struct cm;
struct rdma_cm_id;

/* One connection, embedded in its owner, who sets the functions. They may call cm_hang_up. */
struct cm_call {
    /* Connect the queue pair along the path. */
    dtf_code (*on_path)(struct cm_call *call, const struct path *path, dtf_error *error);
    /* The dialling end only. */
    void (*on_established)(struct cm_call *call);
    void (*on_ended)(struct cm_call *call, const char *cause, bool hung_up);
    uint32_t qp_number;
    uint8_t ticket[CM_TICKET_SIZE];
    struct rdma_cm_id *id;
    struct in6_addr address;
    uint16_t service;
    unsigned tries;
};

/* Gives the call that was waiting for this ticket, or NULL to refuse it. */
typedef struct cm_call *(*cm_admit_fn)(void *context, const uint8_t ticket[CM_TICKET_SIZE]);

/* Whether the kernel places this local address on the port. */
bool cm_address_is_on(const struct in6_addr *address, const struct port *port);

/* Listens on a free service port of the port's address. */
dtf_code cm_open(const struct port *port, cm_admit_fn admit, void *context, struct cm **cm, dtf_error *error);
/* After all calls are hung up. */
void cm_close(struct cm *cm);
uint16_t cm_service(const struct cm *cm);

/* When the descriptor is readable, cm_take_event handles one event. */
int cm_fd(const struct cm *cm);
void cm_take_event(struct cm *cm);

/* Sends the call's ticket as private data. The caller bounds the wait, since the kernel's is a minute. */
dtf_code cm_dial(struct cm *cm, struct cm_call *call, const struct in6_addr *address, uint16_t service,
                 dtf_error *error);
/* No function of the call runs after it. Harmless for one that isn't in progress. */
void cm_hang_up(struct cm_call *call);

#endif
