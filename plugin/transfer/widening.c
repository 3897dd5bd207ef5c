/* Adding lanes to a live connection, while it goes on carrying fetches. They belong to it from the start, so
 * closing it stops their writes too. */
#include "base/clock.h"
#include "plugin/transfer/connection_private.h"

static struct link *link_of(const struct connection *connection)
{
    return connection->peer->engine->link;
}

static void enter(struct connection *connection, enum widening state)
{
    connection->widening = state;
    connection->owner->on_change(connection);
}

static void begin_hello(struct connection *connection)
{
    connection->extra = channel_add(connection->channel);
    connection->first_hello_at = 0;
    connection->gives_up_at = CLOCK_NEVER;
    enter(connection, WIDENING_HELLO);
}

static void end_round(struct connection *connection, lane_set lanes)
{
    connection->lanes |= lanes;
    connection->extra = 0;
    connection->hello_received &= connection->lanes;
    for (enum control control = 0; control < CONTROL_COUNT; control++)
        connection->pending[control] &= connection->lanes;
    channel_choose(connection->channel, lanes);
    link_keep(connection->session, lanes);
    enter(connection, WIDENING_NONE);
    if (!lanes)
        return;
    connection_use(connection, lanes);
    connection->owner->on_live(connection, true);
}

void widening_on_prepared(struct connection *connection, const dtf_error *error)
{
    bool is_made = !error && blob_set(&connection->widen, connection_draft(connection));
    connection_close_draft(connection);
    if (!is_made)
        connection->widen.size = 0;
    if (is_made || !connection->offered_by_us)
        connection_send_control(connection, CONTROL_WIDEN, LANE_BIT(connection->main_lane));
    if (error && error->code == DTF_NOT_FOUND)
        connection->choice.may_improve = false;
    if (!is_made)
        end_round(connection, 0);
    else if (connection->offered_by_us)
        enter(connection, WIDENING_OFFERED);
    else
        begin_hello(connection);
}

void connection_widen(struct connection *connection, struct link_history *history)
{
    dtf_error error = {.code = DTF_RESOURCE_EXHAUSTED};
    connection->widening = WIDENING_PREPARING;
    if (!connection_open_draft(connection, WIRE_MAX_PAYLOAD) ||
        link_offer(link_of(connection), &connection->events, history, &connection->draft,
                   &connection->session, &error) != DTF_OK)
        widening_on_prepared(connection, &error);
}

void connection_join(struct connection *connection, lane_set lanes)
{
    connection->joined = lanes;
    connection_send_control(connection, CONTROL_JOIN, LANE_BIT(connection->main_lane));
    end_round(connection, lanes);
}

static bool receive_offer(struct connection *connection, struct reader *offer)
{
    if (connection->widening != WIDENING_NONE)
        return false;
    dtf_error error = {.code = DTF_RESOURCE_EXHAUSTED};
    connection->widening = WIDENING_PREPARING;
    if (!connection_open_draft(connection, WIRE_MAX_PAYLOAD) ||
        link_accept(link_of(connection), &connection->events, connection->handshake.token, offer,
                    &connection->draft, &connection->session, &error) != DTF_OK)
        widening_on_prepared(connection, &error);
    return true;
}

static bool receive_answer(struct connection *connection, struct reader *answer)
{
    if (connection->widening != WIDENING_OFFERED)
        return false;
    if (answer->left == 0)
        end_round(connection, 0);
    else if (link_finish(connection->session, connection->handshake.token, answer, NULL) == DTF_OK)
        begin_hello(connection);
    else
        return false;
    return true;
}

static bool receive_join(struct connection *connection, lane_set lanes)
{
    if (connection->offered_by_us || connection->widening != WIDENING_HELLO ||
        (lanes & (connection->lanes | ~connection->hello_received)))
        return false;
    lane_set failed = lanes & ~connection->extra;
    end_round(connection, lanes);
    connection_break(connection, failed, &(dtf_error){DTF_UNAVAILABLE, "a new queue pair failed"});
    return true;
}

bool widening_receive(struct connection *connection, const struct wire_record *record)
{
    if (connection->state != CONNECTION_LIVE || !link_traits(link_of(connection))->has_rails)
        return false;
    struct reader payload = reader_of(record->payload.data, record->payload.size);
    if (record->type == WIRE_JOIN)
        return receive_join(connection, record->id);
    if (record->type == WIRE_WIDEN)
        return connection->offered_by_us ? receive_answer(connection, &payload)
                                         : receive_offer(connection, &payload);
    connection->has_news = true;
    connection->owner->on_change(connection);
    return connection->offered_by_us;
}
