/* A connection's lanes together, from the handshake to their destruction. */
#include "plugin/rdma/endpoint.h"
#include "plugin/rdma/fabric.h"
#include "plugin/rdma/lane.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"

#include <stdio.h>
#include <stdlib.h>

/* For a device that doesn't report a stopped queue pair's last receive. */
#define DRAIN_TIMEOUT_NS (100 * NS_PER_MS)
/* How long the loop waits for the lanes' blocking calls before it polls them instead. A lane that
 * resolves its path more slowly may miss the first HELLO, and must wait for it to be sent again. */
#define BLOCKING_WAIT_NS (20 * NS_PER_MS)
/* librdmacm's timeout, where a direct connection is also allowed. */
#define DIAL_TIMEOUT_NS (1500 * NS_PER_MS)

struct link_session {
    struct link *link;
    struct link_events *events;
    struct link_history *history; /* NULL at the answering end. */
    struct endpoint ours;
    struct endpoint theirs;
    lane_set lane_set;
    struct lane *lanes[WIRE_MAX_LANES];
    struct link_ends ends[WIRE_MAX_LANES];
    /* Set for the session's whole life, so that moving it can't fail. */
    struct loop_timer closing;
    uint64_t drain_by;
    bool is_releasing;
};

static void destroy_lanes(struct link_session *session, lane_set lanes)
{
    FOR_EACH_LANE(lane, lanes)
        lane_destroy(session->lanes[lane]);
    session->lane_set &= ~lanes;
}

static void free_session(struct link_session *session)
{
    destroy_lanes(session, session->lane_set);
    loop_clear_timer(session->link->loop, &session->closing);
    free(session);
}

static void on_closing_timer(struct loop_timer *timer)
{
    struct link_session *session = CONTAINER_OF(timer, struct link_session, closing);
    struct loop *loop = session->link->loop;
    bool draining = false;
    FOR_EACH_LANE(lane, session->lane_set)
        draining |= session->lanes[lane]->draining;
    if (draining && loop_now(loop) < session->drain_by) {
        loop_set_timer(loop, timer, session->drain_by);
        return;
    }
    uint64_t may_block_until = session->is_releasing ? 0 : clock_now() + BLOCKING_WAIT_NS;
    session->is_releasing = true;
    bool released = true;
    FOR_EACH_LANE(lane, session->lane_set)
        released &= lane_release(session->lanes[lane], may_block_until);
    if (!released) {
        loop_set_timer(loop, timer, loop_now(loop) + BLOCKING_WAIT_NS);
        return;
    }
    struct link_events *events = session->events;
    free_session(session);
    events->on_closed(events);
}

void link_close(struct link_session *session)
{
    struct loop *loop = session->link->loop;
    FOR_EACH_LANE(lane, session->lane_set)
        lane_stop(session->lanes[lane], &session->closing);
    session->drain_by = loop_now(loop) + DRAIN_TIMEOUT_NS;
    /* Even with nothing to wait for, the queue pairs go in a later turn, whose poll takes their last
     * receives. */
    loop_set_timer(loop, &session->closing, loop_now(loop) + 1);
}

static struct endpoint_rail describe_rail(const struct link *link, struct rail *rail)
{
    const struct port *port = &rail->port;
    port_refresh(&rail->port);
    return (struct endpoint_rail){.port = {port->gid.gid, (uint8_t)port->gid.gid_type, port->attributes.lid,
                                           MIN(port->attributes.active_mtu, link->most_mtu)},
                                  .rate = (uint16_t)port->rate,
                                  .subnet_bits = (uint8_t)port->subnet_bits,
                                  .is_own = port->is_own,
                                  .is_active = port->attributes.state == IBV_PORT_ACTIVE,
                                  .cm_address = port->address,
                                  .cm_service = rail->cm ? cm_service(rail->cm) : 0};
}

static dtf_code new_session(struct link *link, struct link_events *events, unsigned pair_count,
                            struct link_session **created, dtf_error *error)
{
    struct link_session *session = calloc(1, sizeof *session);
    if (!session || !loop_set_timer(link->loop, &session->closing, CLOCK_NEVER)) {
        free(session);
        return error_no_memory(error);
    }
    session->link = link;
    session->events = events;
    session->closing.fire = on_closing_timer;
    session->ours.pair_count = (uint8_t)pair_count;
    session->ours.rail_count = (uint8_t)link->rail_count;
    bool any_is_active = false;
    for (unsigned i = 0; i < link->rail_count; i++) {
        session->ours.rails[i] = describe_rail(link, &link->rails[i]);
        any_is_active |= session->ours.rails[i].is_active;
    }
    if (!any_is_active) {
        free_session(session);
        return error_set(error, DTF_UNAVAILABLE, "%s port %u is down; check its link with `rdma link`",
                         link->rails[0].port.name, link->rails[0].port.number);
    }
    *created = session;
    return DTF_OK;
}

static lane_set lanes_of(const struct link_session *session, unsigned offered_rail)
{
    unsigned count = session->ours.pair_count;
    return (LANE_BIT(count) - 1) << offered_rail * count;
}

/* A rail's first lane carries the small messages, and the others little but writes. With two lanes, an idle
 * peer's buffers stay under 256 KiB. */
static unsigned window_of(const struct link_session *session, unsigned lane)
{
    unsigned count = session->ours.pair_count;
    return count == 1 ? WIRE_MAX_WINDOW : lane % count == 0 ? 2 * WIRE_MIN_WINDOW : WIRE_MIN_WINDOW;
}

static dtf_code add_lanes(struct link_session *session, unsigned our_rail, unsigned offered_rail,
                          dtf_error *error)
{
    struct link *link = session->link;
    struct endpoint_rail *ours = &session->ours.rails[our_rail];
    FOR_EACH_LANE(lane, lanes_of(session, offered_rail)) {
        dtf_code code = lane_create(&link->rails[our_rail], &link->settings, window_of(session, lane),
                                    session->events, lane, &session->lanes[lane], error);
        if (code != DTF_OK) {
            destroy_lanes(session, session->lane_set & lanes_of(session, offered_rail));
            ours->in_use = false;
            return code;
        }
        session->lane_set |= LANE_BIT(lane);
        unsigned pair = lane % session->ours.pair_count;
        ours->pairs[pair].qp_number = queue_pair_number(session->lanes[lane]->pair);
        /* It only has to differ from that of an earlier queue pair with this number, whose packets may
         * linger. */
        ours->pairs[pair].first_psn = (uint32_t)clock_now() & ENDPOINT_NUMBER_MASK;
    }
    return DTF_OK;
}

/* For the rails in use. One that has no room for them is left out. Fails if none is left. */
static dtf_code add_all_lanes(struct link_session *session, dtf_error *error)
{
    dtf_code code = DTF_UNAVAILABLE;
    for (unsigned i = 0; i < session->ours.rail_count; i++)
        if (session->ours.rails[i].in_use)
            code = add_lanes(session, i, session->history ? i : session->ours.rails[i].partner, error);
    return session->lane_set ? DTF_OK : code;
}

dtf_code link_offer(struct link *link, struct link_events *events, struct link_history *history,
                    struct writer *offer, struct link_session **offered, dtf_error *error)
{
    struct link_session *session;
    dtf_code code = new_session(link, events, link->pair_count, &session, error);
    if (code != DTF_OK)
        return code;
    session->history = history;
    for (unsigned i = 0; i < link->rail_count; i++) {
        struct endpoint_rail *rail = &session->ours.rails[i];
        rail->in_use = rail->is_active;
        rail->reached = history->reached[i];
        rail->missed = history->missed[i];
        if (history->dialled >> i & 1)
            rail->cm_service = 0;
    }
    code = add_all_lanes(session, error);
    if (code != DTF_OK) {
        free_session(session);
        return code;
    }
    endpoint_write(offer, &session->ours);
    *offered = session;
    return DTF_OK;
}

/* Checks the answer's pairs, which the offering end can't trust, and gives their lanes. */
static dtf_code check_pairs(struct link_session *session, lane_set *paired, dtf_error *error)
{
    bool offered = session->history != NULL;
    const struct endpoint *offer = offered ? &session->ours : &session->theirs;
    const struct endpoint *answer = offered ? &session->theirs : &session->ours;
    *paired = 0;
    for (uint8_t i = 0; i < answer->rail_count && answer->pair_count == offer->pair_count; i++) {
        const struct endpoint_rail *rail = &answer->rails[i];
        lane_set lanes = rail->in_use ? lanes_of(session, rail->partner) : 0;
        if (lanes && (!offer->rails[rail->partner].in_use || (lanes & *paired)))
            return error_set(error, DTF_INVALID_ARGUMENT, "the answer pairs a rail that was not offered");
        if (lanes && session->link->connect == CONNECT_CM &&
            !rails_use_cm(rail, &offer->rails[rail->partner]))
            return error_set(error, DTF_FAILED_PRECONDITION, "\"connect\" is \"cm\" at one end only");
        *paired |= lanes;
        FOR_EACH_LANE(lane, lanes)
            session->ends[lane] =
                offered ? (struct link_ends){rail->partner, i} : (struct link_ends){i, rail->partner};
    }
    return *paired
               ? DTF_OK
               : error_set(error, DTF_INVALID_ARGUMENT, "the answer's queue pairs don't match the offer's");
}

static dtf_code connect_lanes(struct link_session *session, const uint8_t token[WIRE_TOKEN_SIZE],
                              dtf_error *error)
{
    lane_set paired;
    dtf_code code = check_pairs(session, &paired, error);
    if (code != DTF_OK)
        return code;
    destroy_lanes(session, session->lane_set & ~paired);
    struct lane_setup setup = {.token = token,
                               .offered_by_us = session->history != NULL,
                               .dial_ns =
                                   session->link->connect == CONNECT_CM ? CLOCK_NEVER : DIAL_TIMEOUT_NS,
                               .may_block_until = clock_now() + BLOCKING_WAIT_NS};
    FOR_EACH_LANE(lane, paired)
        lane_connect(session->lanes[lane], &session->ours.rails[session->ends[lane].ours],
                     &session->theirs.rails[session->ends[lane].theirs], lane % session->ours.pair_count,
                     &setup);
    return DTF_OK;
}

static dtf_code explain_no_pair(const struct link_session *session, dtf_error *error)
{
    const struct link *link = session->link;
    for (unsigned ours = 0; ours < link->rail_count; ours++)
        for (unsigned theirs = 0; theirs < session->theirs.rail_count; theirs++)
            if (path_may_exist(&session->ours.rails[ours].port, &session->theirs.rails[theirs].port))
                return error_set(
                    error, DTF_UNAVAILABLE,
                    "%s port %u, or the port that it reaches, is down; check them with `rdma link`",
                    link->rails[ours].port.name, link->rails[ours].port.number);
    return path_check(&link->rails[0].port, &session->theirs.rails[0].port, error);
}

dtf_code link_accept(struct link *link, struct link_events *events, const uint8_t token[WIRE_TOKEN_SIZE],
                     struct reader *offer, struct writer *answer, struct link_session **accepted,
                     dtf_error *error)
{
    struct endpoint theirs;
    struct link_session *session;
    dtf_code code = endpoint_read(offer, &theirs, error);
    if (code == DTF_OK)
        code = new_session(link, events, theirs.pair_count, &session, error);
    if (code != DTF_OK)
        return code;
    session->theirs = theirs;
    code = pairing_match(&theirs, &session->ours) > 0 ? add_all_lanes(session, error)
                                                      : explain_no_pair(session, error);
    if (code == DTF_OK)
        code = connect_lanes(session, token, error);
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
    return code == DTF_OK ? connect_lanes(session, token, error) : code;
}

lane_set link_lanes(const struct link_session *session)
{
    return session->lane_set;
}

struct link_ends link_lane_ends(const struct link_session *session, unsigned lane)
{
    return session->ends[lane];
}

static bool uses_cm(const struct link_session *session, unsigned lane)
{
    struct link_ends ends = session->ends[lane];
    return rails_use_cm(&session->ours.rails[ends.ours], &session->theirs.rails[ends.theirs]);
}

/* Never 0, so that two lanes are better than one on a device that gives no rate. */
static unsigned rate_of(const struct link_session *session, unsigned lane)
{
    struct link_ends ends = session->ends[lane];
    return 1U + MIN(session->ours.rails[ends.ours].rate, session->theirs.rails[ends.theirs].rate);
}

/* Adds to the history. True if that changes the next offer. */
static bool remember(struct link_session *session, unsigned lane, bool works)
{
    struct link_history *history = session->history;
    struct link_ends ends = session->ends[lane];
    bool is_dialled = uses_cm(session, lane) && session->link->connect == CONNECT_AUTO;
    rail_set *rails = works ? &history->reached[ends.ours] : &history->missed[ends.ours];
    rail_set rail = 1U << ends.theirs;
    if (is_dialled)
        history->dialled |= 1U << ends.ours;
    if (is_dialled && !works)
        return true;
    bool is_new = !(*rails & rail);
    *rails |= rail;
    return is_new && (session->ours.rail_count > 1 || session->theirs.rail_count > 1);
}

static bool has_fast_rail_down(const struct endpoint *endpoint, unsigned rate)
{
    for (unsigned i = 0; i < endpoint->rail_count; i++)
        if (!endpoint->rails[i].is_active && endpoint->rails[i].rate + 1U >= rate)
            return true;
    return false;
}

struct link_choice link_choose(struct link_session *session, lane_set working)
{
    unsigned top_rate = 0;
    FOR_EACH_LANE(lane, working)
        top_rate = MAX(top_rate, rate_of(session, lane));
    struct link_choice choice = {0};
    FOR_EACH_LANE(lane, session->lane_set) {
        bool works = working & LANE_BIT(lane);
        bool is_new = remember(session, lane, works);
        if (works && rate_of(session, lane) == top_rate) {
            choice.lanes |= LANE_BIT(lane);
            choice.rate += top_rate;
        }
        choice.may_improve |= working ? !works && rate_of(session, lane) >= top_rate : is_new;
    }
    if (working && MIN(session->ours.rail_count, session->theirs.rail_count) > 1)
        choice.may_improve |=
            has_fast_rail_down(&session->ours, top_rate) || has_fast_rail_down(&session->theirs, top_rate);
    return choice;
}

void link_describe(const struct link_session *session, lane_set lanes, char *text, size_t size)
{
    const struct lane *first = session->lanes[FIRST_LANE(lanes)];
    const struct port *port = &first->rail->port;
    char ours[INET6_ADDRSTRLEN];
    char theirs[INET6_ADDRSTRLEN];
    gid_format(&port->gid.gid, ours);
    gid_format(&first->remote_rail.port.gid, theirs);
    unsigned pairs =
        (unsigned)__builtin_popcountll(lanes & lanes_of(session, first->index / session->ours.pair_count));
    (void)snprintf(text, size, "%s port %u, %s GID %u, %s to %s, MTU %u, %u queue pair%s, %s", port->name,
                   port->number, gid_type_name(port->gid.gid_type), port->gid.gid_index, ours, theirs,
                   mtu_bytes(first->path.mtu), pairs, pairs == 1 ? "" : "s",
                   uses_cm(session, first->index) ? "cm" : "direct");
    const struct rail *named = first->rail;
    FOR_EACH_LANE(lane, lanes) {
        const struct rail *rail = session->lanes[lane]->rail;
        size_t used = strlen(text);
        if (rail != named)
            (void)snprintf(text + used, size - used, "%s%s", named == first->rail ? "; also " : ", ",
                           rail->name);
        named = rail;
    }
}

void *link_frames(struct link_session *session, unsigned lane, uint32_t *window)
{
    *window = window_of(session, lane);
    return queue_pair_messages(session->lanes[lane]->pair);
}

unsigned link_room(const struct link_session *session, unsigned lane)
{
    return queue_pair_room(session->lanes[lane]->pair);
}

dtf_code link_post(struct link_session *session, unsigned lane, const struct link_write *writes,
                   unsigned count, const void *frame, size_t size, bool report, dtf_error *error)
{
    struct ibv_send_wr requests[LINK_MAX_BATCH + 1];
    struct ibv_sge sources[LINK_MAX_BATCH];
    for (unsigned i = 0; i < count; i++) {
        const dtf_buffer *source = &writes[i].source;
        sources[i] = (struct ibv_sge){(uintptr_t)source->data, (uint32_t)source->size, writes[i].local_key};
        requests[i].sg_list = &sources[i];
        requests[i].wr.rdma.remote_addr = writes[i].address;
        requests[i].wr.rdma.rkey = writes[i].remote_key;
    }
    counter_add(&session->link->doorbells, 1);
    return queue_pair_post(session->lanes[lane]->pair, requests, count, frame, size, report, error);
}
