/* The responses to RecvTensor and RecvBuf that are being packed or written. Each is a copy of its tensor, so
 * they take turns at a budget. TensorFlow sends no pings, so a reader that is frozen shows only by the bytes
 * that its socket doesn't take. The caller holds the node's lock, unless a comment says otherwise. */
#ifndef DTF_CONTROL_TRANSFER_GRPC_UNARY_BUDGET_H
#define DTF_CONTROL_TRANSFER_GRPC_UNARY_BUDGET_H

#include "control/node/node.h"
#include "control/rpc/server.h"
#include "control/rpc/silence.h"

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

/* These three are a part's, and run without the lock. */
dtf_code answers_create(dtf_node *node, dtf_error *error);
void answers_stop(dtf_node *node);
void answers_destroy(dtf_node *node);

/* Runs its `begin`, with the lock, once there is room. */
void answer_queue(dtf_node *node, struct answer *answer);
/* Before its write. One that was never queued takes no room. */
void answer_note_writing(dtf_node *node, struct answer *answer);
/* Before its call is finished, and for one that is being written, on the RPC thread. */
void answer_end(dtf_node *node, struct answer *answer);

/* Drops what is being written to that task, if it has stopped reading. */
void answers_give_up_if_silent(dtf_node *node, const char *reader);

#endif
