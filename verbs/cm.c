#include "verbs/cm.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#define ROUTE_TIMEOUT_MS 1500
/* The kernel can miss a neighbour's prompt answer, and then looks again only when the time is up. */
#define ADDRESS_TIMEOUT_MS 250
#define ADDRESS_TRIES 6
#define BACKLOG 1024
/* These only travel in the connection's messages. The queue pair has its own. */
#define RETRY_COUNT 6

struct cm {
    const struct port *port;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener;
    cm_admit_fn admit;
    void *context;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static union socket_address socket_address(const struct port *port, const struct in6_addr *address,
                                           uint16_t service)
{
    union socket_address result = {
        .ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(service), .sin6_addr = *address}};
    if (IN6_IS_ADDR_V4MAPPED(address)) {
        result.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(service)};
        memcpy(&result.ipv4.sin_addr, &address->s6_addr[12], sizeof result.ipv4.sin_addr);
    } else if (IN6_IS_ADDR_LINKLOCAL(address)) {
        result.ipv6.sin6_scope_id = port->gid.ndev_ifindex;
    }
    return result;
}

/* librdmacm opens the devices for itself, so its context is never ours. */
static bool is_on(const struct rdma_cm_id *id, const struct port *port)
{
    return id->verbs && id->port_num == port->number &&
           strcmp(ibv_get_device_name(id->verbs->device), port->name) == 0;
}

bool cm_address_is_on(const struct in6_addr *address, const struct port *port)
{
    struct rdma_cm_id *id;
    if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) != 0)
        return false;
    union socket_address local = socket_address(port, address, 0);
    bool found = rdma_bind_addr(id, &local.any) == 0 && is_on(id, port);
    rdma_destroy_id(id);
    return found;
}

dtf_code cm_open(const struct port *port, cm_admit_fn admit, void *context, struct cm **opened,
                 dtf_error *error)
{
    struct cm *cm = calloc(1, sizeof *cm);
    if (!cm)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "listen with librdmacm: out of memory");
    *cm =
        (struct cm){.port = port, .channel = rdma_create_event_channel(), .admit = admit, .context = context};
    union socket_address local = socket_address(port, &port->address, 0);
    bool listening = cm->channel && fcntl(cm->channel->fd, F_SETFL, O_NONBLOCK) == 0 &&
                     rdma_create_id(cm->channel, &cm->listener, NULL, RDMA_PS_TCP) == 0 &&
                     rdma_bind_addr(cm->listener, &local.any) == 0 && rdma_listen(cm->listener, BACKLOG) == 0;
    if (!listening || !is_on(cm->listener, port)) {
        error_format(error, DTF_UNAVAILABLE, "listen with librdmacm on %s port %u: %s", port->name,
                     port->number, listening ? "it has no IP address of its own" : strerror(errno));
        cm_close(cm);
        return DTF_UNAVAILABLE;
    }
    *opened = cm;
    return DTF_OK;
}

void cm_close(struct cm *cm)
{
    if (cm->listener)
        rdma_destroy_id(cm->listener);
    if (cm->channel)
        rdma_destroy_event_channel(cm->channel);
    free(cm);
}

uint16_t cm_service(const struct cm *cm)
{
    return ntohs(rdma_get_src_port(cm->listener));
}

int cm_fd(const struct cm *cm)
{
    return cm->channel->fd;
}

static bool resolve_address(const struct cm *cm, struct cm_call *call)
{
    union socket_address local = socket_address(cm->port, &cm->port->address, 0);
    union socket_address remote = socket_address(cm->port, &call->address, call->service);
    call->tries++;
    return rdma_create_id(cm->channel, &call->id, call, RDMA_PS_TCP) == 0 &&
           rdma_resolve_addr(call->id, &local.any, &remote.any, ADDRESS_TIMEOUT_MS) == 0;
}

dtf_code cm_dial(struct cm *cm, struct cm_call *call, const struct in6_addr *address, uint16_t service,
                 dtf_error *error)
{
    call->address = *address;
    call->service = service;
    call->tries = 0;
    if (resolve_address(cm, call))
        return DTF_OK;
    error_format(error, DTF_UNAVAILABLE, "resolve its address with librdmacm: %s", strerror(errno));
    cm_hang_up(call);
    return DTF_UNAVAILABLE;
}

void cm_hang_up(struct cm_call *call)
{
    if (call->id)
        rdma_destroy_id(call->id);
    call->id = NULL;
}

static dtf_code failed(const char *step, dtf_error *error)
{
    return error_set(error, DTF_UNAVAILABLE, "%s with librdmacm: %s", step, strerror(errno));
}

static dtf_code follow_path(struct cm_call *call, dtf_error *error)
{
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT};
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS};
    int mask;
    if (rdma_init_qp_attr(call->id, &init, &mask) != 0 ||
        rdma_init_qp_attr(call->id, &receiving, &mask) != 0 ||
        rdma_init_qp_attr(call->id, &sending, &mask) != 0)
        return failed("read the path", error);
    struct path path = {.route = receiving.ah_attr,
                        .mtu = receiving.path_mtu,
                        .pkey_index = init.pkey_index,
                        .remote_qp = receiving.dest_qp_num,
                        .receive_psn = receiving.rq_psn,
                        .send_psn = sending.sq_psn};
    return call->on_path(call, &path, error);
}

static struct rdma_conn_param parameters_of(const struct cm_call *call)
{
    return (struct rdma_conn_param){
        .retry_count = RETRY_COUNT, .rnr_retry_count = RETRY_COUNT, .qp_num = call->qp_number};
}

static void answer(struct cm *cm, struct rdma_cm_id *id, const uint8_t *ticket)
{
    struct cm_call *call = ticket ? cm->admit(cm->context, ticket) : NULL;
    if (!call) {
        rdma_reject(id, NULL, 0);
        rdma_destroy_id(id);
        return;
    }
    call->id = id;
    id->context = call;
    struct rdma_conn_param parameters = parameters_of(call);
    dtf_error error;
    dtf_code code = follow_path(call, &error);
    if (code == DTF_OK && rdma_accept(id, &parameters) != 0)
        code = failed("accept", &error);
    if (code != DTF_OK)
        call->on_ended(call, error.message, false);
}

static dtf_code advance(struct cm *cm, struct cm_call *call, enum rdma_cm_event_type type, dtf_error *error)
{
    struct rdma_conn_param parameters = parameters_of(call);
    parameters.private_data = call->ticket;
    parameters.private_data_len = CM_TICKET_SIZE;
    switch (type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
        if (call->tries == ADDRESS_TRIES)
            return error_set(error, DTF_UNAVAILABLE, "librdmacm can't resolve its address");
        cm_hang_up(call);
        return resolve_address(cm, call) ? DTF_OK : failed("resolve its address", error);
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (!is_on(call->id, cm->port))
            return error_set(error, DTF_UNAVAILABLE, "the route to it uses another device");
        return rdma_resolve_route(call->id, ROUTE_TIMEOUT_MS) == 0 ? DTF_OK
                                                                   : failed("resolve the route", error);
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return rdma_connect(call->id, &parameters) == 0 ? DTF_OK : failed("connect", error);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        if (follow_path(call, error) != DTF_OK)
            return DTF_UNAVAILABLE;
        if (rdma_establish(call->id) != 0)
            return failed("establish the connection", error);
        call->on_established(call);
        return DTF_OK;
    case RDMA_CM_EVENT_ESTABLISHED:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return DTF_OK;
    case RDMA_CM_EVENT_DISCONNECTED:
        return error_set(error, DTF_UNAVAILABLE, "it disconnected; it has probably died");
    default:
        return error_set(error, DTF_UNAVAILABLE, "librdmacm reports %s", rdma_event_str(type));
    }
}

void cm_take_event(struct cm *cm)
{
    struct rdma_cm_event *event;
    if (rdma_get_cm_event(cm->channel, &event) != 0)
        return;
    struct rdma_cm_id *id = event->id;
    enum rdma_cm_event_type type = event->event;
    uint8_t ticket[CM_TICKET_SIZE];
    bool has_ticket =
        type == RDMA_CM_EVENT_CONNECT_REQUEST && event->param.conn.private_data_len >= sizeof ticket;
    if (has_ticket)
        memcpy(ticket, event->param.conn.private_data, sizeof ticket);
    /* Destroying an id waits until its events are acknowledged. */
    rdma_ack_cm_event(event);
    struct cm_call *call = id->context;
    dtf_error error;
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
        answer(cm, id, has_ticket ? ticket : NULL);
    else if (call && advance(cm, call, type, &error) != DTF_OK)
        call->on_ended(call, error.message, type == RDMA_CM_EVENT_DISCONNECTED);
}
