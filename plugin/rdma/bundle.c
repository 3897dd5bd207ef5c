#include "plugin/rdma/bundle.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "plugin/rdma/explain.h"
#include "plugin/rdma/registrations.h"

#include <stdio.h>
#include <stdlib.h>

/* For a device that doesn't report a stopped queue pair's last receive. */
#define DRAIN_TIMEOUT_NS (100 * NS_PER_MS)

#define FOR_EACH_OF(lane, bundle)                                                                            \
    for (struct lane * (lane) = (bundle)->lanes; (lane) < (bundle)->lanes + (bundle)->lane_count; (lane)++)

static enum loop_job_kind job_kind(const struct bundle *bundle)
{
    if (bundle->state != BUNDLE_CONNECTING)
        return LOOP_CLOSE;
    return bundle->is_probe ? LOOP_PROBE : LOOP_CONNECT;
}

static void start_job(struct bundle *bundle, enum bundle_state state, void (*run)(struct loop_job *job),
                      void (*done)(struct loop_job *job))
{
    bundle->state = state;
    bundle->job = (struct loop_job){.run = run, .done = done};
    loop_offload(bundle->rail->link->loop, job_kind(bundle), &bundle->job);
}

static struct bundle *bundle_of(struct loop_job *job)
{
    return CONTAINER_OF(job, struct bundle, job);
}

static struct lane *lane_of(struct queue_pair_events *events)
{
    return CONTAINER_OF(events, struct lane, pair_events);
}

static void fail(struct lane *lane, const char *cause)
{
    const struct bundle *bundle = lane->bundle;
    if (bundle->is_closing || bundle->state == BUNDLE_NEW || lane->has_failed)
        return;
    lane->has_failed = true;
    dtf_error error;
    error_format(&error, DTF_UNAVAILABLE, "%s port %u: %s", bundle->rail->port.name,
                 bundle->rail->port.number, cause);
    bundle->owner->events->on_broken(bundle->owner->events, lane->index, LINK_LANE_FAILED, &error);
}

void bundle_break(struct bundle *bundle, const char *cause)
{
    FOR_EACH_OF(lane, bundle)
    fail(lane, cause);
}

void bundles_break_all(struct rail *rail, const char *cause)
{
    struct bundle *bundle;
    LIST_FOREACH(bundle, &rail->bundles, entry)
        bundle_break(bundle, cause);
}

static void on_message(struct queue_pair_events *events, const void *data, size_t size)
{
    const struct lane *lane = lane_of(events);
    struct link_events *to = lane->bundle->owner->events;
    if (!lane->bundle->is_closing)
        to->on_frame(to, lane->index, data, size);
}

static void on_sent(struct queue_pair_events *events, unsigned writes)
{
    const struct lane *lane = lane_of(events);
    struct link_events *to = lane->bundle->owner->events;
    if (!lane->bundle->is_closing)
        to->on_sent(to, lane->index, writes);
}

static void on_failed(struct queue_pair_events *events, const char *cause)
{
    fail(lane_of(events), cause);
}

static bool is_draining(struct bundle *bundle)
{
    bool draining = false;
    FOR_EACH_OF(lane, bundle)
    draining |= lane->will_drain && !lane->has_drained;
    return draining;
}

static void on_drained(struct queue_pair_events *events)
{
    struct bundle *bundle = lane_of(events)->bundle;
    struct loop *loop = bundle->rail->link->loop;
    lane_of(events)->has_drained = true;
    if (bundle->state == BUNDLE_DRAINING && !is_draining(bundle))
        loop_set_timer(loop, &bundle->drain_timer, loop_now(loop));
}

static void destroy_lanes(struct loop_job *job)
{
    struct bundle *bundle = bundle_of(job);
    FOR_EACH_OF(lane, bundle)
    queue_pair_destroy(lane->pair);
    registrations_leave(bundle->rail->link->registrations, bundle->rail->index);
}

static void on_destroyed(struct loop_job *job)
{
    struct bundle_owner *owner = bundle_of(job)->owner;
    registrations_review(bundle_of(job)->rail->link->registrations, bundle_of(job)->rail->index);
    free(bundle_of(job));
    owner->on_freed(owner);
}

static void end_draining(struct loop_timer *timer)
{
    struct bundle *bundle = CONTAINER_OF(timer, struct bundle, drain_timer);
    FOR_EACH_OF(lane, bundle)
    queue_pair_detach(lane->pair);
    LIST_REMOVE(bundle, entry);
    start_job(bundle, BUNDLE_DESTROYING, destroy_lanes, on_destroyed);
}

static void stop_lanes(struct loop_job *job)
{
    FOR_EACH_OF(lane, bundle_of(job))
    lane->will_drain = queue_pair_stop(lane->pair);
}

static void on_stopped(struct loop_job *job)
{
    struct bundle *bundle = bundle_of(job);
    struct loop *loop = bundle->rail->link->loop;
    bundle->state = BUNDLE_DRAINING;
    if (!is_draining(bundle) ||
        !loop_set_timer(loop, &bundle->drain_timer, loop_now(loop) + DRAIN_TIMEOUT_NS))
        end_draining(&bundle->drain_timer);
}

void bundle_close(struct bundle *bundle)
{
    bundle->is_closing = true;
    if (bundle->state != BUNDLE_CONNECTING ||
        loop_withdraw(bundle->rail->link->loop, job_kind(bundle), &bundle->job))
        start_job(bundle, BUNDLE_STOPPING, stop_lanes, on_stopped);
}

static void follow_route(const struct bundle *bundle, struct ibv_ah_attr *attributes)
{
    const struct link *link = bundle->rail->link;
    attributes->sl = link->service_level >= 0 ? (uint8_t)link->service_level : bundle->route.service_level;
    attributes->grh.traffic_class =
        link->traffic_class >= 0 ? (uint8_t)link->traffic_class : bundle->route.traffic_class;
    if (bundle->has_route && bundle->pairing.gid_type == IBV_GID_TYPE_IB)
        attributes->dlid = cm_route_lid(&bundle->route, &bundle->peer_gid, attributes->dlid);
}

static void connect_lanes(struct loop_job *job)
{
    struct bundle *bundle = bundle_of(job);
    dtf_error error = {DTF_UNAVAILABLE, "librdmacm needs IPoIB addresses"};
    struct cm_route route;
    bundle->has_route = bundle->asks_for_route && cm_find_route(&bundle->question, &route, &error) == DTF_OK;
    if (bundle->has_route)
        bundle->route = route;
    const char *cause = bundle->has_route || bundle->rail->link->connect != CONNECT_CM ? NULL : error.message;
    FOR_EACH_OF(lane, bundle)
    {
        follow_route(bundle, &lane->path.route);
        int failure = cause ? 0 : queue_pair_connect(lane->pair, &lane->path);
        if (failure)
            cause = failure == ETIMEDOUT ? "its address doesn't resolve" : strerror(failure);
    }
    if (cause)
        (void)snprintf(bundle->failure, sizeof bundle->failure, CAUSE_NO_ROUTE ": %.48s", cause);
}

static void on_connected(struct loop_job *job)
{
    struct bundle *bundle = bundle_of(job);
    bundle->state = bundle->failure[0] ? BUNDLE_UNCONNECTABLE : BUNDLE_CONNECTED;
    if (bundle->is_closing) {
        bundle_close(bundle);
        return;
    }
    if (bundle->has_route)
        bundle->rail->usual_route = bundle->route;
    FOR_EACH_OF(lane, bundle)
    if (bundle->state == BUNDLE_CONNECTED)
        queue_pair_open(lane->pair);
    bundle->owner->on_settled(bundle->owner, bundle);
}

void bundle_connect(struct bundle *bundle, const struct match *match, enum side side,
                    const struct endpoint_bundle *ours, const struct endpoint_bundle *theirs)
{
    struct path_end here = match->ends[side];
    struct path_end there = match->ends[!side];
    bundle->pairing = (side == ANSWERING ? ours : theirs)->pairing;
    bundle->score = match->score;
    bundle->gid_index = here.gid->index;
    bundle->peer_gid = there.gid->gid;
    for (unsigned i = 0; i < bundle->lane_count; i++)
        bundle->lanes[i].path = (struct path){.route = path_route(here, there),
                                              .mtu = MIN(here.port->mtu, there.port->mtu),
                                              .pkey_index = match->partitions[side]->index,
                                              .remote_qp = theirs->pairs[i].qp_number,
                                              .receive_psn = theirs->pairs[i].first_psn,
                                              .send_psn = ours->pairs[i].first_psn};
    bool is_infiniband = here.port->is_infiniband;
    struct cm_question *question = &bundle->question;
    *question = (struct cm_question){.port = here.port->number,
                                     .from = is_infiniband ? match->partitions[side]->address
                                                           : gid_address(&here.gid->gid),
                                     .to = is_infiniband ? theirs->address : gid_address(&there.gid->gid),
                                     .netdev = here.gid->netdev};
    memcpy(question->device, bundle->rail->port.name, sizeof question->device);
    bundle->asks_for_route = bundle->rail->link->connect != CONNECT_DIRECT &&
                             !IN6_IS_ADDR_UNSPECIFIED(&question->from) &&
                             !IN6_IS_ADDR_UNSPECIFIED(&question->to);
    /* If librdmacm fails this once, the class that it last gave is a better guess than 0. */
    bundle->route = bundle->rail->usual_route;
    start_job(bundle, BUNDLE_CONNECTING, connect_lanes, on_connected);
}

void bundle_attach(struct bundle *bundle, struct bundle_owner *owner)
{
    bundle->owner = owner;
    LIST_INSERT_HEAD(&bundle->rail->bundles, bundle, entry);
    FOR_EACH_OF(lane, bundle)
    queue_pair_attach(lane->pair);
}

/* A bundle's first lane carries the small messages, and the others little but writes. With two lanes, an idle
 * peer's buffers stay under 256 KiB. On mlx5 these inline sizes give send queues of 128 and 64 KiB. */
static struct queue_pair_shape shape_of(unsigned lane, unsigned lane_count)
{
    if (lane > 0)
        return (struct queue_pair_shape){WIRE_MIN_WINDOW, 60};
    return (struct queue_pair_shape){lane_count == 1 ? WIRE_MAX_WINDOW : 2 * WIRE_MIN_WINDOW, 220};
}

dtf_code bundle_create(struct rail *rail, unsigned number, unsigned lane_count, struct endpoint_bundle *ours,
                       struct bundle **created, dtf_error *error)
{
    struct bundle *bundle = calloc(1, sizeof *bundle + lane_count * sizeof(struct lane));
    dtf_code code =
        bundle ? registrations_enter(rail->link->registrations, rail->index, error) : error_no_memory(error);
    if (code != DTF_OK) {
        free(bundle);
        return code;
    }
    bundle->rail = rail;
    bundle->drain_timer.fire = end_draining;
    for (unsigned i = 0; i < lane_count; i++, bundle->lane_count++) {
        struct lane *lane = &bundle->lanes[i];
        struct queue_pair_shape shape = shape_of(i, lane_count);
        *lane = (struct lane){.bundle = bundle,
                              .index = number * lane_count + i,
                              .window = shape.window,
                              .pair_events = {on_message, on_sent, on_failed, on_drained}};
        code = queue_pair_create(rail->queues, &rail->registry, &rail->link->settings, shape,
                                 &lane->pair_events, &lane->pair, error);
        if (code != DTF_OK) {
            destroy_lanes(&bundle->job);
            free(bundle);
            return code;
        }
        ours->pairs[i].qp_number = queue_pair_number(lane->pair);
        /* It only has to differ from that of an earlier queue pair with this number, whose packets may
         * linger. */
        ours->pairs[i].first_psn = (uint32_t)clock_now() & ENDPOINT_NUMBER_MASK;
    }
    ours->status = BUNDLE_READY;
    *created = bundle;
    return DTF_OK;
}
