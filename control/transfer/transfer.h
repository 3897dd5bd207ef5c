/* The part that moves tensors, as the other parts see it. <dtf/transfer.h> has the rest. Any thread, under no
 * lock of this part's; nothing here blocks. */
#ifndef DTF_CONTROL_TRANSFER_TRANSFER_H
#define DTF_CONTROL_TRANSFER_TRANSFER_H

#include "control/part.h"
#include "control/rpc/server.h"
#include "host/router/router.h"
#include "host/tensor_wire.h"

extern const struct part transfer_part;

/* For dtf_cancel. */
void send_cancel(struct transfer *transfer, uint64_t id);
void receive_cancel(struct transfer *transfer, uint64_t id);

/* Call it once the cluster has changed. */
void transfer_review_peers(struct transfer *transfer);

/* The models that this node publishes. Call transfer_review_models after each new version, for the receives
 * that wait for a tensor's name. */
struct catalog *transfer_catalog(const struct transfer *transfer);
void transfer_review_models(struct transfer *transfer);

/* Fails if the node has stopped or does not listen. */
dtf_code transfer_check_publishing(struct transfer *transfer, dtf_error *error);

/* The router's callbacks. The context of the first two is the node. */
void receives_list_pending(void *context, struct pending *pending);
void *plugin_request_arrived(void *context, struct route *from, struct router_request handle, dtf_bytes key);
void plugin_request_cancelled(void *request_context, const dtf_error *why);
void plugin_request_done(void *request_context, const dtf_error *error);

/* Answers a call with the whole tensor in one message, or fails it. `destination` and `buffer_size` are for a
 * key of the kind TENSOR_KEY_RECV_BUF. From the method's `serve`. */
void transfer_serve_unary(struct transfer *transfer, struct server_call *call, const struct tensor_key *key,
                          dtf_bytes destination, uint64_t buffer_size);

/* These four act on this node alone, and run no callback of a send or a receive before they return. */

/* Fails the step's pending and later sends and receives, and the requests of peers, with the code and text of
 * `cause`, marked as derived. DTF_CANCELLED becomes DTF_ABORTED. The first cause wins. */
void step_abort(struct transfer *transfer, int64_t step, const dtf_error *cause);

/* Fails what is pending with DTF_ABORTED, and forgets the step, so that its number can be used again. It
 * looks at every pending operation, so a step that has ended well and was never aborted should go without. */
void step_clean_up(struct transfer *transfer, int64_t step);

/* Who made a session. The task is empty for a caller that doesn't say. */
struct session_master {
    dtf_bytes task;
    int64_t incarnation;
};

/* A worker session is a handle and the steps that were used under it. Neither function minds a repeat.
 * Creating one deletes those that an earlier incarnation of its master left behind. */
dtf_code worker_session_create(struct transfer *transfer, dtf_bytes handle, struct session_master master,
                               dtf_error *error);
void worker_session_delete(struct transfer *transfer, dtf_bytes handle);

#endif
