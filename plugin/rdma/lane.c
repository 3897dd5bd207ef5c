#include "plugin/rdma/lane.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"

#include <stdlib.h>

#define BLOCKING_POLL_NS (5 * NS_PER_MS)

static void set_timer(struct lane *lane, uint64_t delay)
{
    struct loop *loop = lane->rail->loop;
    loop_set_timer(loop, &lane->timer, delay == CLOCK_NEVER ? delay : loop_now(loop) + delay);
}

static void fail(struct lane *lane, enum link_fault fault, const char *cause)
{
    /* A disconnect is reported even for a failed lane: a write to the dead process may have failed first. */
    bool is_known = lane->state == LANE_FAILED && fault != LINK_HUNG_UP;
    if (lane->state == LANE_NEW || lane->state > LANE_FAILED || is_known)
        return;
    const struct port *port = &lane->rail->port;
    lane->state = LANE_FAILED;
    dtf_error error;
    error_format(&error, DTF_UNAVAILABLE, "%s port %u: %s", port->name, port->number,
                 port_is_active(port) ? cause : "the port is down");
    lane->events->on_broken(lane->events, lane->index, fault, &error);
}

void lanes_break_all(struct rail *rail, const char *cause)
{
    struct lane *lane;
    LIST_FOREACH(lane, &rail->lanes, entry)
        fail(lane, LINK_LANE_FAILED, cause);
}

static struct lane *lane_of(struct queue_pair_events *events)
{
    return CONTAINER_OF(events, struct lane, pair_events);
}

static void on_message(struct queue_pair_events *events, const void *data, size_t size)
{
    struct lane *lane = lane_of(events);
    if (lane->state < LANE_STOPPED)
        lane->events->on_frame(lane->events, lane->index, data, size);
}

static void on_sent(struct queue_pair_events *events, unsigned writes)
{
    struct lane *lane = lane_of(events);
    if (lane->state < LANE_STOPPED)
        lane->events->on_sent(lane->events, lane->index, writes);
}

static void on_failed(struct queue_pair_events *events, const char *cause)
{
    fail(lane_of(events), LINK_LANE_FAILED, cause);
}

static void on_drained(struct queue_pair_events *events)
{
    struct lane *lane = lane_of(events);
    lane->draining = false;
    /* In a later turn, whose poll takes its last receives. */
    if (lane->closing)
        loop_set_timer(lane->rail->loop, lane->closing, loop_now(lane->rail->loop) + 1);
}

static dtf_code on_path(struct cm_call *call, const struct path *found, dtf_error *error)
{
    struct lane *lane = CONTAINER_OF(call, struct lane, call);
    if (lane->state >= LANE_FAILED || found->remote_qp != lane->path.remote_qp)
        return error_set(error, DTF_UNAVAILABLE,
                         "librdmacm reached another queue pair than the handshake named");
    enum ibv_mtu mtu = MIN(lane->path.mtu, found->mtu);
    lane->rail->dialled_path = lane->path = *found;
    lane->path.mtu = mtu;
    lane->state = LANE_CONNECTED;
    set_timer(lane, CLOCK_NEVER);
    return queue_pair_connect(lane->pair, &lane->path, error);
}

static void on_established(struct cm_call *call)
{
    struct lane *lane = CONTAINER_OF(call, struct lane, call);
    lane->events->on_connected(lane->events, lane->index);
}

static void on_call_ended(struct cm_call *call, const char *cause, bool hung_up)
{
    struct lane *lane = CONTAINER_OF(call, struct lane, call);
    cm_hang_up(call);
    fail(lane, hung_up ? LINK_HUNG_UP : LINK_LANE_FAILED, cause);
}

struct cm_call *lanes_admit(void *context, const uint8_t ticket[CM_TICKET_SIZE])
{
    struct rail *rail = context;
    struct lane *lane;
    LIST_FOREACH(lane, &rail->lanes, entry)
        if (lane->state == LANE_AWAITING_CALL && lane->index == ticket[WIRE_TOKEN_SIZE] &&
            wire_token_matches(lane->call.ticket, (dtf_bytes){ticket, WIRE_TOKEN_SIZE}))
            return &lane->call;
    return NULL;
}

static void dial(struct lane *lane)
{
    dtf_error error;
    lane->state = LANE_DIALLING;
    set_timer(lane, lane->dial_ns);
    if (cm_dial(lane->rail->cm, &lane->call, &lane->remote_rail.cm_address, lane->remote_rail.cm_service,
                &error) != DTF_OK)
        fail(lane, LINK_LANE_FAILED, error.message);
}

static void resolve(struct blocking_call *blocking)
{
    struct lane *lane = CONTAINER_OF(blocking, struct lane, blocking);
    path_resolve(&lane->rail->port, lane->path.route, &lane->failure);
}

/* The timer reports the outcome. */
static void connect_once_resolved(struct lane *lane, uint64_t may_block_until)
{
    if (!blocking_call_wait(&lane->blocking, may_block_until)) {
        set_timer(lane, BLOCKING_POLL_NS);
        return;
    }
    if (lane->failure.code == DTF_OK)
        lane->failure.code = queue_pair_connect(lane->pair, &lane->path, &lane->failure);
    lane->state = LANE_CONNECTED;
    set_timer(lane, 0);
}

static void on_timer(struct loop_timer *timer)
{
    struct lane *lane = CONTAINER_OF(timer, struct lane, timer);
    set_timer(lane, CLOCK_NEVER);
    if (lane->state == LANE_TO_DIAL)
        dial(lane);
    else if (lane->state == LANE_DIALLING)
        fail(lane, LINK_LANE_FAILED, "librdmacm got no answer");
    else if (lane->state == LANE_RESOLVING)
        connect_once_resolved(lane, 0);
    else if (lane->state == LANE_CONNECTED && lane->failure.code != DTF_OK)
        fail(lane, LINK_LANE_FAILED, lane->failure.message);
    else if (lane->state == LANE_CONNECTED && lane->offered_by_us)
        lane->events->on_connected(lane->events, lane->index);
}

/* The host's settings for librdmacm often select the fabric's lossless class. */
static void follow_dialled_path(struct lane *lane)
{
    const struct path *dialled = &lane->rail->dialled_path;
    if (!dialled->mtu)
        return;
    lane->path.route.sl = dialled->route.sl;
    lane->path.route.grh.traffic_class = dialled->route.grh.traffic_class;
}

void lane_connect(struct lane *lane, const struct endpoint_rail *ours, const struct endpoint_rail *theirs,
                  unsigned pair, const struct lane_setup *setup)
{
    const struct port *port = &lane->rail->port;
    lane->offered_by_us = setup->offered_by_us;
    lane->dial_ns = setup->dial_ns;
    lane->remote_rail = *theirs;
    lane->path = (struct path){.route = path_route(port, &theirs->port),
                               .mtu = MIN(ours->port.mtu, theirs->port.mtu),
                               .pkey_index = port->pkey_index,
                               .remote_qp = theirs->pairs[pair].qp_number,
                               .receive_psn = theirs->pairs[pair].first_psn,
                               .send_psn = ours->pairs[pair].first_psn};
    if (rails_use_cm(ours, theirs)) {
        memcpy(lane->call.ticket, setup->token, WIRE_TOKEN_SIZE);
        lane->call.ticket[WIRE_TOKEN_SIZE] = (uint8_t)lane->index;
        lane->state = lane->offered_by_us ? LANE_TO_DIAL : LANE_AWAITING_CALL;
        set_timer(lane, lane->offered_by_us ? 0 : CLOCK_NEVER);
        return;
    }
    follow_dialled_path(lane);
    lane->state = LANE_RESOLVING;
    if (port->gid.gid_type != IBV_GID_TYPE_IB)
        blocking_call_start(&lane->blocking, resolve);
    connect_once_resolved(lane, setup->may_block_until);
}

dtf_code lane_create(struct rail *rail, const struct queue_pair_settings *settings, unsigned window,
                     struct link_events *events, unsigned index, struct lane **created, dtf_error *error)
{
    struct lane *lane = calloc(1, sizeof *lane);
    if (!lane || !loop_set_timer(rail->loop, &lane->timer, CLOCK_NEVER)) {
        free(lane);
        return error_no_memory(error);
    }
    lane->rail = rail;
    lane->events = events;
    lane->index = index;
    lane->pair_events = (struct queue_pair_events){on_message, on_sent, on_failed, on_drained};
    lane->timer.fire = on_timer;
    lane->call =
        (struct cm_call){.on_path = on_path, .on_established = on_established, .on_ended = on_call_ended};
    LIST_INSERT_HEAD(&rail->lanes, lane, entry);
    dtf_code code = queue_pair_create(rail->queues, &rail->registry, settings, window, &lane->pair_events,
                                      &lane->pair, error);
    if (code != DTF_OK) {
        lane_destroy(lane);
        return code;
    }
    lane->call.qp_number = queue_pair_number(lane->pair);
    *created = lane;
    return DTF_OK;
}

void lane_stop(struct lane *lane, struct loop_timer *closing)
{
    lane->state = LANE_STOPPED;
    lane->closing = closing;
    lane->draining = queue_pair_stop(lane->pair);
}

static void release_queue_pair(struct blocking_call *blocking)
{
    queue_pair_release(CONTAINER_OF(blocking, struct lane, blocking)->pair);
}

bool lane_release(struct lane *lane, uint64_t may_block_until)
{
    if (lane->state == LANE_STOPPED && blocking_call_wait(&lane->blocking, 0)) {
        lane->state = LANE_RELEASING;
        queue_pair_mute(lane->pair);
        blocking_call_start(&lane->blocking, release_queue_pair);
    }
    return lane->state == LANE_RELEASING && blocking_call_wait(&lane->blocking, may_block_until);
}

void lane_destroy(struct lane *lane)
{
    if (lane->pair)
        queue_pair_destroy(lane->pair);
    cm_hang_up(&lane->call);
    loop_clear_timer(lane->rail->loop, &lane->timer);
    LIST_REMOVE(lane, entry);
    free(lane);
}
