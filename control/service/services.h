/* The gRPC methods that a node serves and calls. The context of each is the node. */
#ifndef DTF_CONTROL_SERVICE_SERVICES_H
#define DTF_CONTROL_SERVICE_SERVICES_H

#include "control/node.h"
#include "control/rpc/server.h"

#define METHOD_GET_STATUS "/tensorflow.WorkerService/GetStatus"
#define METHOD_RECV_TENSOR "/tensorflow.WorkerService/RecvTensor"
#define METHOD_RECV_BUF "/tensorflow.WorkerService/RecvBuf"
#define METHOD_FETCH "/dtf.Node/Fetch"
#define METHOD_GET_STATS "/dtf.Node/GetStats"

struct receive;
struct Tensorflow__Any;

const struct server_method *services_methods(size_t *count);

/* worker.c: TensorFlow's own calls, each with its whole tensor in one message. */
void serve_get_status(void *context, struct server_call *call, void *message);
void serve_recv_tensor(void *context, struct server_call *call, void *message);
void serve_recv_buf(void *context, struct server_call *call, void *message);

/* handshake.c: carries the router's offers and answers. */
void handshake_exchange(void *context, const char *task, dtf_bytes offer, struct router_exchange *exchange);
void handshake_serve(dtf_node *node, struct server_call *call, const struct Tensorflow__Any *options);

/* stream_sender.c and stream_receiver.c: payloads in chunks, where no plugin works. stream_fetch is called
 * with the node's lock held; if it returns DTF_OK, the receive completes later. */
void serve_fetch(void *context, struct server_call *call, void *message);
dtf_code stream_fetch(struct receive *receive, dtf_error *error);

/* Fails if the config forbids payloads over gRPC. */
dtf_code services_check_fallback(const dtf_node *node, dtf_error *error);

/* stats.c */
void serve_get_stats(void *context, struct server_call *call, void *message);

#endif
