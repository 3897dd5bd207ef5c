/* A served call that is answered now or later. It belongs to its owner's scheduler, whose lock the caller
 * holds. */
#ifndef DTF_CONTROL_RPC_PARKED_H
#define DTF_CONTROL_RPC_PARKED_H

#include "base/scheduler.h"
#include "control/rpc/server.h"

struct parked;
LIST_HEAD(parked_list, parked);

/* How a call waits. All is optional, and the functions run with the lock held. */
struct parking {
    struct parked **slot;     /* Points to it while it waits. A call that is there already is replaced. */
    struct parked_list *list; /* Has it while it waits. */
    uint64_t timeout_ms;
    void (*expire)(struct parked *parked);    /* Its timeout has passed. Must end it. */
    void (*release)(struct parked *parked);   /* It is ending, for whatever reason. */
    void (*abandoned)(struct parked *parked); /* Its caller has gone, and it has been released. */
    void *owner;
};

/* It frees itself after it has ended, but never under the lock that ended it. */
struct parked {
    struct scheduler *scheduler;
    struct server_call *call;
    bool waits;
    struct parking how;
    LIST_ENTRY(parked) link;
    struct timer timer;
    uint64_t left_ms;
};

/* From a method's `serve`. Gives `size` zeroed bytes that begin with a struct parked. NULL if memory ran out,
 * and the call is then finished. */
void *parked_create(struct scheduler *scheduler, struct server_call *call, size_t size);

/* Fails only for want of memory for a timeout. */
dtf_code parked_wait(struct parked *parked, const struct parking *how, dtf_error *error);

/* Each call is ended by one of these, which do nothing for NULL. The last is for one that its caller has made
 * again. */
void parked_answer(struct parked *parked, const ProtobufCMessage *reply);
void parked_answer_packed(struct parked *parked, grpc_slice reply);
void parked_refuse(struct parked *parked, const dtf_error *error);
void parked_replace(struct parked *parked);

#endif
