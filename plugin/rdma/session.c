/* A session's queue pairs, from the handshake to their destruction.
 *
 * The handshake always carries the queue pairs' parameters. Where both ends have librdmacm, the offering end
 * dials each lane, and the path that this finds is used instead. If that fails, it starts over with an offer
 * that leaves librdmacm out. */
#include "plugin/rdma/endpoint.h"
#include "plugin/rdma/fabric.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"

#include <stdio.h>
#include <stdlib.h>

#define DIAL_TIMEOUT_NS (4 * NS_PER_S)
/* For a device that doesn't report a stopped queue pair's last receive. */
#define DRAIN_TIMEOUT_NS (100 * NS_PER_MS)

enum session_state {
    SESSION_OFFERED,
    SESSION_DIALLING,
    SESSION_CONNECTED,
    SESSION_CLOSING
};

struct lane {
    struct link_session *session;
    unsigned index;
    struct queue_pair *pair;
    struct queue_pair_events events;
    struct cm_call call;
    bool has_path;
    bool draining;
};

struct link_session {
    struct link *link;
    LIST_ENTRY(link_session) entry;
    struct link_events *events;
    enum session_state state;
    bool answered_by_us;
    uint8_t token[WIRE_TOKEN_SIZE];
    struct endpoint ours;
    struct endpoint theirs;
    enum ibv_mtu mtu;
    unsigned dialling; /* The lanes that aren't established yet. */
    /* Set for the session's whole life, so that moving it can't fail. */
    struct loop_timer timer;
    struct lane lanes[WIRE_MAX_LANES];
};

static bool uses_cm(const struct link_session *session)
{
    return session->ours.cm_service && session->theirs.cm_service;
}

static void break_session(struct link_session *session, const char *cause)
{
    if (session->state == SESSION_CLOSING)
        return;
    dtf_error error;
    error_format(&error, DTF_UNAVAILABLE, "%s",
                 port_is_active(&session->link->port) ? cause : "the port is down");
    session->events->on_broken(session->events, &error);
}

void sessions_break_all(struct link *link, const char *cause)
{
    struct link_session *session;
    LIST_FOREACH(session, &link->sessions, entry)
        break_session(session, cause);
}

static void on_message(struct queue_pair_events *events, const void *data, size_t size)
{
    struct lane *lane = CONTAINER_OF(events, struct lane, events);
    if (lane->session->state != SESSION_CLOSING)
        lane->session->events->on_frame(lane->session->events, lane->index, data, size);
}

static void on_sent(struct queue_pair_events *events, unsigned writes)
{
    struct lane *lane = CONTAINER_OF(events, struct lane, events);
    if (lane->session->state != SESSION_CLOSING)
        lane->session->events->on_sent(lane->session->events, lane->index, writes);
}

static void on_failed(struct queue_pair_events *events, const char *cause)
{
    break_session(CONTAINER_OF(events, struct lane, events)->session, cause);
}

static void set_timer(struct link_session *session, uint64_t delay)
{
    struct loop *loop = session->link->loop;
    loop_set_timer(loop, &session->timer, delay == CLOCK_NEVER ? delay : loop_now(loop) + delay);
}

/* Even with nothing to wait for, the queue pairs go in a later turn, whose poll takes their last receives. */
static void time_closing(struct link_session *session)
{
    bool draining = false;
    for (unsigned i = 0; i < session->ours.lane_count; i++)
        draining |= session->lanes[i].draining;
    set_timer(session, draining ? DRAIN_TIMEOUT_NS : 1);
}

static void on_drained(struct queue_pair_events *events)
{
    struct lane *lane = CONTAINER_OF(events, struct lane, events);
    lane->draining = false;
    if (lane->session->state == SESSION_CLOSING)
        time_closing(lane->session);
}

static void free_session(struct link_session *session)
{
    for (unsigned i = 0; i < WIRE_MAX_LANES && session->lanes[i].pair; i++) {
        queue_pair_destroy(session->lanes[i].pair);
        cm_hang_up(&session->lanes[i].call);
    }
    loop_clear_timer(session->link->loop, &session->timer);
    LIST_REMOVE(session, entry);
    free(session);
}

void link_close(struct link_session *session)
{
    session->state = SESSION_CLOSING;
    for (unsigned i = 0; i < session->ours.lane_count; i++)
        session->lanes[i].draining = queue_pair_stop(session->lanes[i].pair);
    time_closing(session);
}

static dtf_code connect_directly(struct lane *lane, dtf_error *error)
{
    const struct link_session *session = lane->session;
    const struct port *port = &session->link->port;
    struct path path = {.route = path_route(port, &session->theirs.port),
                        .mtu = session->mtu,
                        .pkey_index = port->pkey_index,
                        .remote_qp = session->theirs.lanes[lane->index].qp_number,
                        .receive_psn = session->theirs.lanes[lane->index].first_psn,
                        .send_psn = session->ours.lanes[lane->index].first_psn};
    return queue_pair_connect(lane->pair, &path, error);
}

static dtf_code on_path(struct cm_call *call, const struct path *found, dtf_error *error)
{
    struct lane *lane = CONTAINER_OF(call, struct lane, call);
    struct link_session *session = lane->session;
    if (session->state == SESSION_CLOSING || found->remote_qp != session->theirs.lanes[lane->index].qp_number)
        return error_set(error, DTF_UNAVAILABLE,
                         "librdmacm reached another queue pair than the handshake named");
    lane->has_path = true;
    struct path path = *found;
    path.mtu = session->mtu = MIN(session->mtu, found->mtu);
    return queue_pair_connect(lane->pair, &path, error);
}

static void report_connected(struct link_session *session)
{
    session->state = SESSION_CONNECTED;
    set_timer(session, CLOCK_NEVER);
    session->events->on_connected(session->events);
}

static void on_established(struct cm_call *call)
{
    struct link_session *session = CONTAINER_OF(call, struct lane, call)->session;
    if (session->state == SESSION_DIALLING && --session->dialling == 0)
        report_connected(session);
}

static void fail_call(struct link_session *session, const char *cause)
{
    if (session->state == SESSION_DIALLING && session->link->connect == CONNECT_AUTO)
        session->events->on_start_over(session->events);
    else
        break_session(session, cause);
}

static void on_call_ended(struct cm_call *call, const char *cause)
{
    cm_hang_up(call);
    fail_call(CONTAINER_OF(call, struct lane, call)->session, cause);
}

static void dial(struct link_session *session)
{
    dtf_error error;
    session->state = SESSION_DIALLING;
    session->dialling = session->ours.lane_count;
    set_timer(session, DIAL_TIMEOUT_NS);
    for (unsigned i = 0; i < session->ours.lane_count && session->state == SESSION_DIALLING; i++) {
        struct cm_call *call = &session->lanes[i].call;
        memcpy(call->ticket, session->token, WIRE_TOKEN_SIZE);
        call->ticket[WIRE_TOKEN_SIZE] = (uint8_t)i;
        if (cm_dial(session->link->cm, call, &session->theirs.cm_address, session->theirs.cm_service,
                    &error) != DTF_OK)
            fail_call(session, error.message);
    }
}

static void on_timer(struct loop_timer *timer)
{
    struct link_session *session = CONTAINER_OF(timer, struct link_session, timer);
    struct link_events *events = session->events;
    if (session->state == SESSION_CLOSING) {
        free_session(session);
        events->on_closed(events);
    } else if (session->state == SESSION_DIALLING) {
        fail_call(session, "librdmacm got no answer; check that the fabric connects the two");
    } else if (uses_cm(session)) {
        dial(session);
    } else {
        report_connected(session);
    }
}

struct cm_call *sessions_admit(void *context, const uint8_t ticket[CM_TICKET_SIZE])
{
    struct link *link = context;
    unsigned index = ticket[WIRE_TOKEN_SIZE];
    struct link_session *session;
    LIST_FOREACH(session, &link->sessions, entry)
        if (session->answered_by_us && session->state == SESSION_CONNECTED &&
            wire_token_matches(session->token, (dtf_bytes){ticket, WIRE_TOKEN_SIZE}))
            break;
    if (!session || index >= session->ours.lane_count || !uses_cm(session) || session->lanes[index].has_path)
        return NULL;
    return &session->lanes[index].call;
}

static dtf_code add_lane(struct link_session *session, unsigned index, dtf_error *error)
{
    struct link *link = session->link;
    struct lane *lane = &session->lanes[index];
    *lane = (struct lane){
        .session = session,
        .index = index,
        .events = {on_message, on_sent, on_failed, on_drained},
        .call = {.on_path = on_path, .on_established = on_established, .on_ended = on_call_ended}};
    dtf_code code =
        queue_pair_create(link->banks, &link->registry, &link->settings, &lane->events, &lane->pair, error);
    if (code != DTF_OK)
        return code;
    lane->call.qp_number = session->ours.lanes[index].qp_number = queue_pair_number(lane->pair);
    /* It only has to differ from that of an earlier queue pair with this number, whose packets may linger. */
    session->ours.lanes[index].first_psn = (uint32_t)clock_now() & ENDPOINT_NUMBER_MASK;
    return DTF_OK;
}

static dtf_code new_session(struct link *link, struct link_events *events, unsigned lane_count,
                            struct link_session **created, dtf_error *error)
{
    const struct port *port = &link->port;
    port_refresh(&link->port);
    struct link_session *session = calloc(1, sizeof *session);
    if (!session || !loop_set_timer(link->loop, &session->timer, CLOCK_NEVER)) {
        free(session);
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    }
    session->link = link;
    session->events = events;
    session->timer.fire = on_timer;
    session->ours =
        (struct endpoint){.port = {port->gid.gid, (uint8_t)port->gid.gid_type, port->attributes.lid,
                                   MIN(port->attributes.active_mtu, link->most_mtu)},
                          .cm_address = port->address,
                          .cm_service = link->cm ? cm_service(link->cm) : 0,
                          .lane_count = lane_count};
    LIST_INSERT_HEAD(&link->sessions, session, entry);
    for (unsigned i = 0; i < lane_count; i++) {
        dtf_code code = add_lane(session, i, error);
        if (code != DTF_OK) {
            free_session(session);
            return code;
        }
    }
    *created = session;
    return DTF_OK;
}

dtf_code link_offer(struct link *link, struct link_events *events, bool again, struct writer *offer,
                    struct link_session **session, dtf_error *error)
{
    dtf_code code = new_session(link, events, link->lane_count, session, error);
    if (code != DTF_OK)
        return code;
    if (again)
        (*session)->ours.cm_service = 0;
    endpoint_write(offer, &(*session)->ours);
    return DTF_OK;
}

static dtf_code meet(struct link_session *session, const uint8_t token[WIRE_TOKEN_SIZE], dtf_error *error)
{
    memcpy(session->token, token, WIRE_TOKEN_SIZE);
    session->mtu = MIN(session->ours.port.mtu, session->theirs.port.mtu);
    if (session->theirs.lane_count != session->ours.lane_count)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the answer has another count of queue pairs than the offer");
    if (session->link->connect == CONNECT_CM && !uses_cm(session))
        return error_set(error, DTF_FAILED_PRECONDITION, "\"connect\" is \"cm\" at one end only");
    dtf_code code = path_check(&session->link->port, &session->theirs.port, error);
    for (unsigned i = 0; code == DTF_OK && !uses_cm(session) && i < session->ours.lane_count; i++)
        code = connect_directly(&session->lanes[i], error);
    return code;
}

dtf_code link_accept(struct link *link, struct link_events *events, const uint8_t token[WIRE_TOKEN_SIZE],
                     struct reader *offer, struct writer *answer, struct link_session **accepted,
                     dtf_error *error)
{
    struct endpoint theirs;
    struct link_session *session;
    dtf_code code = endpoint_read(offer, &theirs, error);
    if (code == DTF_OK)
        code = new_session(link, events, theirs.lane_count, &session, error);
    if (code != DTF_OK)
        return code;
    session->theirs = theirs;
    session->answered_by_us = true;
    session->state = SESSION_CONNECTED;
    code = meet(session, token, error);
    if (code != DTF_OK) {
        free_session(session);
        return code;
    }
    endpoint_write(answer, &session->ours);
    *accepted = session;
    return DTF_OK;
}

dtf_code link_finish(struct link_session *session, const uint8_t token[WIRE_TOKEN_SIZE],
                     struct reader *answer, dtf_error *error)
{
    dtf_code code = endpoint_read(answer, &session->theirs, error);
    if (code == DTF_OK)
        code = meet(session, token, error);
    /* The rest follows from the timer, since no event may be reported from here. */
    if (code == DTF_OK)
        set_timer(session, 0);
    return code;
}

unsigned link_lane_count(const struct link_session *session)
{
    return session->ours.lane_count;
}

void link_describe(const struct link_session *session, char *text, size_t size)
{
    const struct port *port = &session->link->port;
    char ours[INET6_ADDRSTRLEN];
    char theirs[INET6_ADDRSTRLEN];
    gid_format(&port->gid.gid, ours);
    gid_format(&session->theirs.port.gid, theirs);
    unsigned lanes = session->ours.lane_count;
    (void)snprintf(text, size, "%s port %u, %s GID %u, %s to %s, MTU %u, %u queue pair%s, %s", port->name,
                   port->number, gid_type_name(port->gid.gid_type), port->gid.gid_index, ours, theirs,
                   mtu_bytes(session->mtu), lanes, lanes == 1 ? "" : "s", uses_cm(session) ? "cm" : "direct");
}

void *link_frames(struct link_session *session, unsigned lane)
{
    return queue_pair_messages(session->lanes[lane].pair);
}

unsigned link_room(const struct link_session *session, unsigned lane)
{
    return queue_pair_room(session->lanes[lane].pair);
}

dtf_code link_post(struct link_session *session, unsigned lane, const struct link_write *writes,
                   unsigned count, const void *frame, size_t size, bool report, dtf_error *error)
{
    struct ibv_send_wr requests[LINK_MAX_BATCH + 1];
    struct ibv_sge sources[LINK_MAX_BATCH];
    for (unsigned i = 0; i < count; i++) {
        sources[i] = (struct ibv_sge){(uintptr_t)writes[i].source, writes[i].length, writes[i].local_key};
        requests[i].sg_list = &sources[i];
        requests[i].wr.rdma.remote_addr = writes[i].target.address;
        requests[i].wr.rdma.rkey = writes[i].target.key;
    }
    counter_add(&session->link->doorbells, 1);
    return queue_pair_post(session->lanes[lane].pair, requests, count, frame, size, report, error);
}
