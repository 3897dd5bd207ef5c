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
    struct link_session *session = peer->candidate->session;
    if (peer->state == PEER_OPENING)
        link_describe(session, link_lanes(session), peer->path, sizeof peer->path);
}

dtf_code peer_make_offer(dtf_peer *peer, dtf_error *error)
{
    struct wire_handshake *handshake = &peer->handshake;
    dtf_code code = DTF_OK;
    if (peer->state == PEER_OPENING) {
        *handshake = (struct wire_handshake){0};
        code = random_fill(&handshake->session, sizeof handshake->session, error);
    } else {
        handshake->epoch = handshake->epoch % UINT16_MAX + 1;
    }
    char bytes[DTF_PLUGIN_MAX_HANDSHAKE];
    struct writer writer = writer_of(bytes, sizeof bytes);
    struct connection *candidate;
    if (code == DTF_OK)
        code = connection_offer(&peer->base, &peer_as_owner, handshake, &peer->history, &writer, &candidate,
                                error);
    if (code != DTF_OK)
        return code;
    take_candidate(peer, candidate);
    /* In band if possible: the host's own route to the peer may use the rail that failed. */
    dtf_bytes offer = {bytes, sizeof bytes - writer.left};
    candidate->offered_in_band = live_connection(peer) != NULL;
    if (candidate->offered_in_band)
        connection_send_handshake(peer->current, offer);
    else
        host_of(peer)->on_offer(peer->base.host_context, offer);
    return DTF_OK;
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

static dtf_code answer_offer(dtf_peer *peer, const struct wire_handshake *theirs, struct reader *offer,
                             struct writer *answer, dtf_error *error)
{
    if (peer->state == PEER_UP && (int16_t)(theirs->epoch - peer->handshake.epoch) <= 0)
        return error_set(error, DTF_UNAVAILABLE, "a newer offer has replaced this one");
    peer->handshake.epoch = theirs->epoch;
    peer_drop_candidate(peer);
    struct connection *candidate;
    dtf_code code = connection_accept(&peer->base, &peer_as_owner, theirs, offer, answer, &candidate, error);
    if (code != DTF_OK)
        return code;
    take_candidate(peer, candidate);
    describe_first_path(peer);
    return DTF_OK;
}

static dtf_code answer_later_offer(dtf_plugin *engine, const struct wire_handshake *theirs,
                                   struct reader *offer, struct writer *answer, dtf_error *error)
{
    dtf_peer *peer;
    LIST_FOREACH(peer, &engine->accepted, entry)
        if (is_of_session(peer, theirs))
            return answer_offer(peer, theirs, offer, answer, error);
    return error_set(error, DTF_ABORTED, "it has restarted, or has given the session up");
}

static void run_accept(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, begin);
    dtf_plugin *engine = peer->base.engine;
    dtf_bytes given = blob_bytes(&peer->handshake_bytes);
    struct reader offer = reader_of(given.data, given.size);
    char bytes[DTF_PLUGIN_MAX_HANDSHAKE];
    struct writer answer = writer_of(bytes, sizeof bytes);
    struct wire_handshake theirs;
    dtf_error error;
    dtf_code code = wire_read_handshake(&offer, &theirs, &error);
    if (code == DTF_OK)
        code = theirs.epoch == 0 ? answer_offer(peer, &theirs, &offer, &answer, &error)
                                 : answer_later_offer(engine, &theirs, &offer, &answer, &error);
    bool is_new = peer->candidate != NULL;
    if (is_new) {
        peer->handshake = peer->candidate->handshake;
        LIST_INSERT_HEAD(&engine->accepted, peer, entry);
        loop_hold(engine->loop);
    }
    engine->host.on_answer(peer->base.host_context, code == DTF_OK ? NULL : &error,
                           (dtf_bytes){bytes, code == DTF_OK ? sizeof bytes - answer.left : 0},
                           is_new ? peer : NULL);
    if (!is_new)
        peer_free(peer);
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
    char bytes[WIRE_MAX_PAYLOAD];
    struct writer answer = writer_of(bytes, sizeof bytes);
    if (awaits_answer(peer, true) && is_to_our_offer(peer, &theirs))
        take_answer(peer, &theirs, &reader);
    else if (!peer->offered_by_us && theirs.epoch != 0 && is_of_session(peer, &theirs) &&
             answer_offer(peer, &theirs, &reader, &answer, NULL) == DTF_OK)
        connection_send_handshake(peer->current, (dtf_bytes){bytes, sizeof bytes - answer.left});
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
