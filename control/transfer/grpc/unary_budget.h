/* The responses to RecvTensor and RecvBuf that are being packed or written. Each is a copy of its tensor, so
 * they take turns at a budget. TensorFlow sends no pings, so a reader that is frozen shows only by the bytes
 * that its socket doesn't take. The caller holds the lock, unless a comment says otherwise. */
#ifndef DTF_CONTROL_TRANSFER_GRPC_UNARY_BUDGET_H
#define DTF_CONTROL_TRANSFER_GRPC_UNARY_BUDGET_H

#include "control/rpc/server.h"
#include "control/rpc/silence.h"
#include "control/transfer/state.h"

/* Embedded in its owner, who fills in the first four. */
struct answer {
    struct server_call *call;
    const char *reader;
    uint64_t size;
    void (*begin)(struct answer *answer);

    enum {
        ANSWER_IDLE,
        ANSWER_QUEUED,
        ANSWER_PACKING,
        ANSWER_WRITING
    } state;
    TAILQ_ENTRY(answer) link;
    bool has_room;     /* It counts towards the budget. */
    unsigned ticks;    /* Since the last step of its packing. */
    uint64_t progress; /* Its socket's, at the last look. */
    struct silence silence;
};

/* These two run without the lock. The first gives NULL if memory ran out; free its result with free(). */
struct unary_budget *unary_budget_create(struct transfer *transfer, const struct parts *parts);
void unary_budget_stop(struct unary_budget *budget);

/* Runs its `begin`, with the lock, once there is room. */
void answer_queue(struct unary_budget *budget, struct answer *answer);
/* Before its write. One that was never queued takes no room. */
void answer_note_writing(struct unary_budget *budget, struct answer *answer);
/* Before its call is finished, and for one that is being written, on the RPC thread. */
void answer_end(struct unary_budget *budget, struct answer *answer);

/* Drops what is being written to that task, if it has stopped reading. */
void unary_budget_give_up_if_silent(struct unary_budget *budget, const char *reader);

#endif
