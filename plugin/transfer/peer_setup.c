/* Opening a session: the offer, the answer, and the start of the greeting. */
#include "base/error.h"
#include "plugin/transfer/peer_private.h"

#include <errno.h>
#include <sys/random.h>

static dtf_code start_greeting(dtf_peer *peer, dtf_error *error)
{
    dtf_plugin *engine = peer->side.engine;
    link_describe(peer->session, peer->path, sizeof peer->path);
    peer->channel = channel_create(peer->session, link_traits(engine->link)->queue_depth,
                                   peer->handshake.epoch, &peer->side.tally.messages_sent);
    peer->heard_at = loop_now(engine->loop);
    if (!peer->channel || !loop_set_timer(engine->loop, &peer->timer,
                                          peer->heard_at + engine->peer_timeout_ns / PINGS_PER_TIMEOUT))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    peer->all_lanes = (1U << link_lane_count(peer->session)) - 1;
    peer->state = PEER_GREETING;
    return DTF_OK;
}

static dtf_code fill_random(void *data, size_t size, dtf_error *error)
{
    if (getrandom(data, size, 0) != (ssize_t)size)
        return error_set(error, DTF_INTERNAL, "getrandom: %s", strerror(errno));
    return DTF_OK;
}

void peer_make_offer(dtf_peer *peer, bool again)
{
    char offer[DTF_PLUGIN_MAX_HANDSHAKE];
    struct writer writer = writer_of(offer, sizeof offer);
    dtf_error error;
    peer->state = PEER_OFFERED;
    peer->handshake = (struct wire_handshake){0};
    dtf_code code = fill_random(&peer->handshake.session, sizeof peer->handshake.session, &error);
    wire_write_handshake(&writer, &peer->handshake);
    if (code == DTF_OK &&
        link_offer(peer->side.engine->link, &peer->events, again, &writer, &peer->session, &error) == DTF_OK)
        host_of(peer)->on_offer(peer->side.host_context, (dtf_bytes){offer, sizeof offer - writer.left});
    else
        peer_fail(&peer->side, &error);
}

static void run_connect(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, begin);
    loop_hold(loop_of(peer));
    peer_make_offer(peer, false);
}

static dtf_code answer_offer(dtf_peer *peer, struct writer *answer, dtf_error *error)
{
    dtf_bytes bytes = blob_bytes(&peer->handshake_bytes);
    struct reader offer = reader_of(bytes.data, bytes.size);
    dtf_code code = wire_read_handshake(&offer, &peer->handshake, error);
    if (code != DTF_OK)
        return code;
    if (peer->handshake.epoch != 0)
        return error_set(error, DTF_ABORTED, "there is no such session to resume");
    code = fill_random(peer->handshake.token, WIRE_TOKEN_SIZE, error);
    if (code != DTF_OK)
        return code;
    wire_write_handshake(answer, &peer->handshake);
    return link_accept(peer->side.engine->link, &peer->events, peer->handshake.token, &offer, answer,
                       &peer->session, error);
}

static void run_accept(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, begin);
    char answer[DTF_PLUGIN_MAX_HANDSHAKE];
    struct writer writer = writer_of(answer, sizeof answer);
    dtf_error error;
    if (answer_offer(peer, &writer, &error) != DTF_OK) {
        host_of(peer)->on_answer(peer->side.host_context, &error, (dtf_bytes){0}, NULL);
        peer_free(peer);
        return;
    }
    loop_hold(loop_of(peer));
    host_of(peer)->on_answer(peer->side.host_context, NULL, (dtf_bytes){answer, sizeof answer - writer.left},
                             peer);
    if (start_greeting(peer, &error) != DTF_OK)
        peer_fail(&peer->side, &error);
}

static dtf_code take_answer(dtf_peer *peer, dtf_error *error)
{
    if (peer->handshake_failure.code != DTF_OK)
        return error_copy(error, &peer->handshake_failure);
    dtf_bytes bytes = blob_bytes(&peer->handshake_bytes);
    struct reader answer = reader_of(bytes.data, bytes.size);
    struct wire_handshake theirs;
    dtf_code code = wire_read_handshake(&answer, &theirs, error);
    if (code != DTF_OK)
        return code;
    if (theirs.session != peer->handshake.session || theirs.epoch != peer->handshake.epoch)
        return error_set(error, DTF_INVALID_ARGUMENT, "the answer is to another offer");
    peer->handshake = theirs;
    code = link_finish(peer->session, theirs.token, &answer, error);
    return code == DTF_OK ? start_greeting(peer, error) : code;
}

static void run_finish(struct loop_command *command)
{
    dtf_peer *peer = CONTAINER_OF(command, dtf_peer, finish);
    dtf_error error;
    if (peer->state == PEER_OFFERED && take_answer(peer, &error) != DTF_OK)
        peer_fail(&peer->side, &error);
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
    if (failure)
        error_copy(&peer->handshake_failure, failure);
    else
        keep_handshake(peer, answer, &peer->handshake_failure);
    peer->finish.run = run_finish;
    loop_submit(loop_of(peer), &peer->finish);
}
