/* How the client tells the server what to send.
 *
 * The client doesn't listen, so it can't send a tensor; it speaks by choosing which ones to receive. The
 * server offers a token for each bit of a plan. The client takes those of the bits that are set, and then one
 * that says that it has finished. The server withdraws the rest. */
#ifndef DTF_PERF_PLAN_H
#define DTF_PERF_PLAN_H

#include <dtf/node.h>

#include <stdbool.h>
#include <stdint.h>

#define PLAN_MAX_SIZE (UINT64_C(1) << 39)
#define PLAN_MAX_TENSORS (UINT64_C(1) << 39)
#define PLAN_MAX_DEPTH (UINT64_C(1) << 20)

/* One size's worth of work. The plans of a session are numbered from 0, and their steps follow each other. */
struct plan {
    uint64_t size;
    uint64_t tensors; /* With the warm-up. Only the last plan may have none. */
    uint64_t depth;
    bool unregistered;
    bool last;
};

/* These block. After a failure the node is of no further use. */
dtf_code plan_tell(dtf_node *node, unsigned number, const struct plan *plan, uint64_t timeout_ms,
                   dtf_error *error);
dtf_code plan_learn(dtf_node *node, unsigned number, struct plan *plan, uint64_t timeout_ms,
                    dtf_error *error);

/* A last exchange, which keeps the client there until the server knows that every tensor arrived. Whichever
 * end leaves first may cut it short, so it has no result. Afterwards the node is of no further use. */
void plan_take_leave(dtf_node *node);
void plan_give_leave(dtf_node *node);

#endif
