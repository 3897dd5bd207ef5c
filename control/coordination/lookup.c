/* The coordinator's Set and Get, and the gets that wait for a set. */
#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/session.h"

dtf_code serve_set(struct held *held, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    struct session *session = held->session;
    Dtf__CoordinationReply reply = DTF__COORDINATION_REPLY__INIT;
    reply.value = request->value;
    grpc_slice packed;
    dtf_code code = store_check("key", held->name.size, request->value.len, error);
    if (code != DTF_OK || (code = reply_pack(&reply, &packed, error)) != DTF_OK)
        return code;
    code = store_set(&session->store, held->name, request->value.len, packed, error);
    if (code == DTF_OK) {
        uint64_t hash = hash_bytes(session->store.seed, held->name);
        for (struct table_entry *link = table_first(&session->gets, hash), *next; link; link = next) {
            next = table_next(&session->gets, link);
            struct held *get = CONTAINER_OF(link, struct held, key_link);
            if (bytes_equal(get->name, held->name))
                held_answer_packed(get, packed);
        }
        held_answer(held, NULL);
    }
    grpc_slice_unref(packed);
    return code;
}

static void release(struct held *held)
{
    table_remove(&held->session->gets, &held->key_link);
    seat_of(held)->waiting_gets--;
}

static void expire(struct held *held)
{
    static const dtf_error unset = {DTF_DEADLINE_EXCEEDED, "timed out waiting for the key to be set"};
    held_refuse(held, &unset);
}

dtf_code serve_get(struct held *held, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    static const struct held_kind kind = {.release = release, .expire = expire};
    struct session *session = held->session;
    dtf_code code = store_check("key", held->name.size, 0, error);
    if (code != DTF_OK)
        return code;
    const grpc_slice *reply = store_find(&session->store, held->name);
    if (reply) {
        held_answer_packed(held, *reply);
        return DTF_OK;
    }
    if (seat_of(held)->waiting_gets == DTF_MAX_WAITING_GETS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "%s has %d gets waiting, which is its limit",
                         task_of(held), DTF_MAX_WAITING_GETS);
    if ((code = held_wait(held, &session->held, &kind, request->timeout_ms, error)) != DTF_OK)
        return code;
    seat_of(held)->waiting_gets++;
    held->key_link.hash = hash_bytes(session->store.seed, held->name);
    table_append(&session->gets, &held->key_link);
    return DTF_OK;
}
