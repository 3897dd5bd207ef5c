#include "plugin/rdma/session.h"

#include "base/macros.h"
#include "plugin/rdma/registrations.h"
#include "plugin/transfer/counter.h"

#include <stdio.h>
#include <stdlib.h>

void session_review(struct link_session *session)
{
    if (!session->is_closing)
        return;
    round_end(session);
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++)
        session_drop(session, number);
    if (session->leaving == 0 && !session->round)
        loop_schedule(session->link->loop, &session->finish);
}

static void finish(struct loop_work *work)
{
    struct link_session *session = CONTAINER_OF(work, struct link_session, finish);
    struct link_events *events = session->owner.events;
    LIST_REMOVE(session, entry);
    free(session);
    events->on_closed(events);
}

static void on_freed(struct bundle_owner *owner)
{
    struct link_session *session = CONTAINER_OF(owner, struct link_session, owner);
    session->leaving--;
    session_review(session);
}

void link_close(struct link_session *session)
{
    session->is_closing = true;
    session_review(session);
}

struct link_session *session_create(struct link *link, struct link_events *events,
                                    struct link_history *history, unsigned pair_count)
{
    struct link_session *session = calloc(1, sizeof *session);
    if (!session)
        return NULL;
    session->link = link;
    session->owner = (struct bundle_owner){events, round_on_settled, on_freed};
    session->history = history;
    session->pair_count = pair_count;
    session->finish.run = finish;
    LIST_INSERT_HEAD(&link->sessions, session, entry);
    return session;
}

void sessions_tell_news(struct link *link)
{
    struct link_session *session;
    LIST_FOREACH(session, &link->sessions, entry)
        if (!session->is_closing)
            session->owner.events->on_news(session->owner.events);
}

void session_add(struct link_session *session, unsigned number, struct bundle *bundle)
{
    session->bundles[number] = bundle;
    bundle_attach(bundle, &session->owner);
    for (unsigned i = 0; i < bundle->lane_count; i++)
        session->pairs[bundle->lanes[i].index] = bundle->lanes[i].pair;
}

void session_drop(struct link_session *session, unsigned number)
{
    if (!session->bundles[number])
        return;
    session->leaving++;
    bundle_close(session->bundles[number]);
    session->bundles[number] = NULL;
}

lane_set session_lanes_of(const struct link_session *session, unsigned number)
{
    return session->bundles[number] ? (LANE_BIT(session->pair_count) - 1) << number * session->pair_count : 0;
}

lane_set link_lanes(const struct link_session *session)
{
    lane_set lanes = 0;
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++)
        lanes |= session->kept >> number & 1 ? 0 : session_lanes_of(session, number);
    return lanes;
}

void link_keep(struct link_session *session, lane_set lanes)
{
    round_end(session);
    for (unsigned number = 0; number < WIRE_MAX_BUNDLES; number++) {
        if (lanes & session_lanes_of(session, number)) {
            session->kept |= 1U << number;
            registrations_keep(session->link->registrations, session->bundles[number]->rail->index);
        } else if (!(session->kept >> number & 1)) {
            session_drop(session, number);
        }
    }
}

static const struct bundle *bundle_of(const struct link_session *session, unsigned lane)
{
    return session->bundles[lane / session->pair_count];
}

struct link_ends link_lane_ends(const struct link_session *session, unsigned lane)
{
    const uint8_t *rails = bundle_of(session, lane)->pairing.rails;
    enum side side = session_side(session);
    return (struct link_ends){rails[side], rails[!side], (uint8_t)(lane / session->pair_count)};
}

void link_describe(const struct link_session *session, lane_set lanes, char *text, size_t size)
{
    const struct bundle *first = bundle_of(session, FIRST_LANE(lanes));
    const struct port *port = &first->rail->port;
    enum side side = session_side(session);
    unsigned pairs = (unsigned)__builtin_popcountll(
        lanes & session_lanes_of(session, FIRST_LANE(lanes) / session->pair_count));
    char partition[sizeof ", partition 0x7fff"] = "";
    if (first->pairing.partition != PKEY_BASE)
        (void)snprintf(partition, sizeof partition, ", partition %#06x", first->pairing.partition);
    (void)snprintf(text, size, "%s port %u, %s GID %u, %s to %s%s, MTU %u, %u queue pair%s%s", port->name,
                   port->number, gid_type_name(first->pairing.gid_type), first->gid_index,
                   gid_format(&first->pairing.gids[side]).text, gid_format(&first->pairing.gids[!side]).text,
                   partition, mtu_bytes(first->lanes[0].path.mtu), pairs, pairs == 1 ? "" : "s",
                   first->state != BUNDLE_CONNECTED ? ""
                   : first->has_route               ? ", cm"
                                                    : ", direct");
    const struct bundle *named = first;
    FOR_EACH_LANE(lane, lanes) {
        const struct bundle *bundle = bundle_of(session, lane);
        size_t used = strlen(text);
        if (bundle != named)
            (void)snprintf(text + used, size - used, "%s%s", named == first ? "; also " : ", ",
                           bundle->rail->name);
        named = bundle;
    }
}

void *link_frames(struct link_session *session, unsigned lane, uint32_t *window)
{
    *window = bundle_of(session, lane)->lanes[lane % session->pair_count].window;
    return queue_pair_messages(session->pairs[lane]);
}

unsigned link_room(const struct link_session *session, unsigned lane)
{
    return queue_pair_room(session->pairs[lane]);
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
    return queue_pair_post(session->pairs[lane], requests, count, frame, size, report, error);
}
