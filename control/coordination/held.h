/* A member's call, which the coordinator answers now or holds until it can. The caller holds the node's lock,
 * unless a comment says otherwise. */
#ifndef DTF_CONTROL_COORDINATION_HELD_H
#define DTF_CONTROL_COORDINATION_HELD_H

#include "base/scheduler.h"
#include "control/coordination/coordination.h"
#include "control/rpc/server.h"

struct held;
LIST_HEAD(held_list, held);

/* What a call waits for. All are optional. */
struct held_kind {
    /* It is ending, for whatever reason: forget it. */
    void (*release)(struct held *held);
    /* Its timeout has passed. Must end it. */
    void (*expire)(struct held *held);
    /* Its caller has gone, and it has been released. */
    void (*abandoned)(struct held *held);
};

/* Frees itself after it has ended, but never under the lock that ended it. */
struct held {
    dtf_node *node;
    struct server_call *call;
    const struct held_kind *kind; /* NULL unless it waits. */
    LIST_ENTRY(held) link;
    struct timer timer;
    uint64_t timeout_ms, left_ms;

    /* For its kind. */
    struct session *session;
    uint32_t rank, lane;
    uint64_t serial;
    struct barrier *barrier;
    LIST_ENTRY(held) barrier_link;
    struct table_entry key_link;
    dtf_bytes name;
};

/* From a method's `serve`, without the lock. Copies the name. NULL if memory ran out, and the call is then
 * finished. */
struct held *held_create(dtf_node *node, struct server_call *call, dtf_bytes name);

/* Puts it on the list until it ends. Fails only for want of memory for a timeout. */
dtf_code held_wait(struct held *held, struct held_list *list, const struct held_kind *kind,
                   uint64_t timeout_ms, dtf_error *error);

/* Each call is ended by one of these. A NULL reply is an empty one. */
void held_answer(struct held *held, const Dtf__CoordinationReply *reply);
void held_answer_packed(struct held *held, grpc_slice reply);
void held_refuse(struct held *held, const dtf_error *error);

/* Ends a call, or NULL, that its caller has made again. */
void held_replace(struct held *held);

/* For a reply that many calls share. Needs no lock. */
dtf_code reply_pack(const Dtf__CoordinationReply *reply, grpc_slice *packed, dtf_error *error);

#endif
