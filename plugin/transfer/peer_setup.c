/* Offers and answers: the first, which opens a session, and those for its later connections. */
#include "base/error.h"
#include "base/random.h"
#include "plugin/transfer/peer_private.h"

static void take_candidate(dtf_peer *peer, struct connection *candidate)
{
    peer->candidate = candidate;
    peer->connection_count++;
    loop_schedule(loop_of(peer), &peer->review);
}

static void describe_first_path(dtf_peer *peer)
{
    const struct connection *candidate = peer->candidate;
    if (peer->state == PEER_OPENING && candidate->lanes)
        link_describe(candidate->session, candidate->lanes, peer->path, sizeof peer->path);
}

dtf_code peer_make_offer(dtf_peer *peer, dtf_error *error)
{
    struct wire_handshake *handshake = &peer->handshake;
    dtf_code code = DTF_OK;
    if (peer->state == PEER_OPENING) {
        *handshake = (struct wire_handshake){0};
        peer->path[0] = '\0';
        code = random_fill(&handshake->session, sizeof handshake->session, error);
    } else {
        handshake->epoch = handshake->epoch % UINT16_MAX + 1;
    }
    struct connection *candidate;
    if (code == DTF_OK)
        code = connection_offer(&peer->base, &peer_as_owner, handshake, &peer->history, &candidate, error);
    if (code == DTF_OK)
        take_candidate(peer, candidate);
    return code;
}

static void give_answer(dtf_peer *peer, const dtf_error *error, dtf_bytes answer)
{
    bool is_new = peer->is_unannounced && !error;
    peer->owes_answer = false;
    peer->is_unannounced &= !is_new;
    /* No host will close it. */
    peer->closed |= peer->is_unannounced;
    host_of(peer)->on_answer(peer->answer_context, error, answer, is_new ? peer : NULL);
}

void peer_refuse(dtf_peer *peer, const dtf_error *error)
{
    if (peer->owes_answer)
        give_answer(peer, error, (dtf_bytes){0});
}

void peer_send_handshake(dtf_peer *peer)
{
    struct connection *candidate = peer->candidate;
    if (!candidate || candidate->state != CONNECTION_PREPARED)
        return;
    char room[DTF_PLUGIN_MAX_HANDSHAKE];
    dtf_bytes handshake;
    dtf_error error;
    if (connection_take_handshake(candidate, room, &handshake, &error) != DTF_OK) {
        peer_refuse(peer, &error);
        peer_offer_failed(peer, &error);
        /* "The port is down" is a better cause than the failure of its queue pair. */
        if (peer->offered_by_us)
            peer->recovery.fault = error;
        return;
    }
    describe_first_path(peer);
    /* In band if possible: the host's own route to the peer may use the rail that failed. */
    candidate->offered_in_band = live_connection(peer) && !peer->owes_answer;
    if (candidate->offered_in_band)
        connection_send_handshake(peer->current, handshake);
    else if (peer->owes_answer)
        give_answer(peer, NULL, handshake);
    else if (peer->offered_by_us)
        host_of(peer)->on_offer(peer->base.host_context, handshake);
    else
        peer_drop_candidate(peer);
}

static void run_connect(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, begin);
    loop_hold(loop_of(peer));
    loop_schedule(loop_of(peer), &peer->review);
}

static bool is_of_session(const dtf_peer *peer, const struct wire_handshake *offer)
{
    return peer->state == PEER_UP && offer->session == peer->handshake.session &&
           wire_token_matches(peer->handshake.token, (dtf_bytes){offer->token, WIRE_TOKEN_SIZE});
}

static dtf_code take_offer(dtf_peer *peer, const struct wire_handshake *theirs, struct reader *offer,
                           dtf_error *error)
{
    if (peer->state == PEER_UP && (int16_t)(theirs->epoch - peer->handshake.epoch) <= 0)
        return error_set(error, DTF_UNAVAILABLE, "a newer offer has replaced this one");
    peer->handshake.epoch = theirs->epoch;
    peer_drop_candidate(peer);
    struct connection *candidate;
    dtf_code code = connection_accept(&peer->base, &peer_as_owner, theirs, offer, &candidate, error);
    if (code == DTF_OK)
        take_candidate(peer, candidate);
    return code;
}

static dtf_code find_session(dtf_plugin *engine, const struct wire_handshake *offer, dtf_peer **peer,
                             dtf_error *error)
{
    LIST_FOREACH(*peer, &engine->accepted, entry)
        if (is_of_session(*peer, offer))
            return DTF_OK;
    return error_set(error, DTF_ABORTED, "it has restarted, or has given the session up");
}

/* `carrier` becomes the session if the offer is a first one. */
static void run_accept(struct loop_command *command)
{
    dtf_peer *carrier = CONTAINER_OF(command, dtf_peer, begin);
    dtf_plugin *engine = carrier->base.engine;
    dtf_bytes given = blob_bytes(&carrier->handshake_bytes);
    struct reader offer = reader_of(given.data, given.size);
    struct wire_handshake theirs;
    dtf_peer *peer = carrier;
    dtf_error error;
    dtf_code code = wire_read_handshake(&offer, &theirs, &error);
    if (code == DTF_OK && theirs.epoch != 0)
        code = find_session(engine, &theirs, &peer, &error);
    if (code == DTF_OK)
        code = take_offer(peer, &theirs, &offer, &error);
    if (code == DTF_OK) {
        peer->owes_answer = true;
        peer->answer_context = carrier->base.host_context;
    } else {
        engine->host.on_answer(carrier->base.host_context, &error, (dtf_bytes){0}, NULL);
    }
    if (!carrier->candidate) {
        peer_free(carrier);
        return;
    }
    carrier->is_unannounced = true;
    carrier->handshake = carrier->candidate->handshake;
    LIST_INSERT_HEAD(&engine->accepted, carrier, entry);
    loop_hold(engine->loop);
}

static bool awaits_answer(const dtf_peer *peer, bool in_band)
{
    const struct connection *candidate = peer->candidate;
    return candidate && candidate->state == CONNECTION_OFFERED && candidate->offered_in_band == in_band;
}

static bool is_to_our_offer(const dtf_peer *peer, const struct wire_handshake *answer)
{
    return answer->session == peer->handshake.session && answer->epoch == peer->handshake.epoch;
}

static void take_answer(dtf_peer *peer, const struct wire_handshake *theirs, struct reader *answer)
{
    dtf_error error;
    loop_schedule(loop_of(peer), &peer->review);
    peer->recovery.hung_up = false;
    if (connection_finish(peer->candidate, theirs, answer, &error) != DTF_OK) {
        peer_offer_failed(peer, &error);
        return;
    }
    if (peer->state == PEER_OPENING)
        peer->handshake = *theirs;
    peer->candidate->gives_up_at = CLOCK_NEVER;
    describe_first_path(peer);
}

static void run_finish(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, finish);
    if (!awaits_answer(peer, false))
        return;
    dtf_bytes bytes = blob_bytes(&peer->handshake_bytes);
    struct reader answer = reader_of(bytes.data, bytes.size);
    struct wire_handshake theirs;
    dtf_error error = peer->handshake_failure;
    if (error.code != DTF_OK || wire_read_handshake(&answer, &theirs, &error) != DTF_OK)
        peer_offer_failed(peer, &error);
    else if (!is_to_our_offer(peer, &theirs))
        peer_offer_failed(peer, &(dtf_error){DTF_INVALID_ARGUMENT, "the answer is to another offer"});
    else
        take_answer(peer, &theirs, &answer);
}

/* It arrives on every lane. Duplicates, and an offer that can't be answered, are ignored. */
void peer_take_in_band(dtf_peer *peer)
{
    dtf_bytes in_band = blob_bytes(&peer->in_band);
    struct reader reader = reader_of(in_band.data, in_band.size);
    struct wire_handshake theirs;
    peer->in_band.size = 0;
    if (!live_connection(peer) || wire_read_handshake(&reader, &theirs, NULL) != DTF_OK)
        return;
    if (awaits_answer(peer, true) && is_to_our_offer(peer, &theirs))
        take_answer(peer, &theirs, &reader);
    else if (!peer->offered_by_us && theirs.epoch != 0 && is_of_session(peer, &theirs))
        take_offer(peer, &theirs, &reader, NULL);
}

dtf_code peer_connect(dtf_plugin *engine, const char *name, void *context, dtf_peer **created,
                      dtf_error *error)
{
    dtf_peer *peer = peer_new(engine, name, context);
    if (!peer)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "connect to %s: out of memory", name);
    peer->offered_by_us = true;
    peer->begin.run = run_connect;
    *created = peer;
    loop_submit(engine->loop, &peer->begin);
    return DTF_OK;
}

static dtf_code keep_handshake(dtf_peer *peer, dtf_bytes bytes, dtf_error *error)
{
    if (bytes.size > DTF_PLUGIN_MAX_HANDSHAKE)
        return error_set(error, DTF_INVALID_ARGUMENT, "the handshake has %zu bytes; the limit is %d",
                         bytes.size, DTF_PLUGIN_MAX_HANDSHAKE);
    if (!blob_set(&peer->handshake_bytes, bytes))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "keep the handshake: out of memory");
    return DTF_OK;
}

dtf_code peer_accept(dtf_plugin *engine, const char *name, void *context, dtf_bytes offer, dtf_error *error)
{
    dtf_peer *peer = peer_new(engine, name, context);
    if (!peer)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "accept %s: out of memory", name);
    dtf_code code = keep_handshake(peer, offer, error);
    if (code != DTF_OK) {
        peer_free(peer);
        return code;
    }
    peer->begin.run = run_accept;
    loop_submit(engine->loop, &peer->begin);
    return DTF_OK;
}

void peer_finish(dtf_peer *peer, const dtf_error *failure, dtf_bytes answer)
{
    peer->handshake_failure.code = DTF_OK;
    if (failure)
        error_copy(&peer->handshake_failure, failure);
    else
        keep_handshake(peer, answer, &peer->handshake_failure);
    peer->finish.run = run_finish;
    loop_submit(loop_of(peer), &peer->finish);
}
