/* The coordinator's Set and Get, and the gets that wait for a set. */
#include "base/error.h"
#include "base/macros.h"
#include "control/coordination/session.h"

dtf_code serve_set(struct member_call *call, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    struct session *session = call->session;
    Dtf__CoordinationReply reply = DTF__COORDINATION_REPLY__INIT;
    reply.value = request->value;
    grpc_slice packed;
    dtf_code code = store_check("key", call->name.size, request->value.len, error);
    if (code != DTF_OK || (code = reply_pack(&reply, &packed, error)) != DTF_OK)
        return code;
    code = store_set(&session->store, call->name, request->value.len, packed, error);
    if (code == DTF_OK) {
        uint64_t hash = hash_bytes(session->store.seed, call->name);
        for (struct table_entry *link = table_first(&session->gets, hash), *next; link; link = next) {
            next = table_next(&session->gets, link);
            struct member_call *get = CONTAINER_OF(link, struct member_call, key_link);
            if (bytes_equal(get->name, call->name))
                parked_answer_packed(&get->parked, packed);
        }
        answer_plainly(&call->parked);
    }
    grpc_slice_unref(packed);
    return code;
}

static void release(struct parked *parked)
{
    struct member_call *call = call_of(parked);
    table_remove(&call->session->gets, &call->key_link);
    seat_of(call)->waiting_gets--;
}

static void expire(struct parked *parked)
{
    static const dtf_error unset = {DTF_DEADLINE_EXCEEDED, "timed out waiting for the key to be set"};
    parked_refuse(parked, &unset);
}

dtf_code serve_get(struct member_call *call, const Dtf__CoordinationRequest *request, dtf_error *error)
{
    struct session *session = call->session;
    dtf_code code = store_check("key", call->name.size, 0, error);
    if (code != DTF_OK)
        return code;
    const grpc_slice *reply = store_find(&session->store, call->name);
    if (reply) {
        parked_answer_packed(&call->parked, *reply);
        return DTF_OK;
    }
    if (seat_of(call)->waiting_gets == DTF_MAX_WAITING_GETS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "%s has %d gets waiting, which is its limit",
                         task_of(call), DTF_MAX_WAITING_GETS);
    struct parking how = {NULL, &session->waiting, request->timeout_ms, expire, .release = release};
    if ((code = parked_wait(&call->parked, &how, error)) != DTF_OK)
        return code;
    seat_of(call)->waiting_gets++;
    call->key_link.hash = hash_bytes(session->store.seed, call->name);
    table_append(&session->gets, &call->key_link);
    return DTF_OK;
}
