/* TensorFlow's own RecvTensor and RecvBuf, which answer with a whole tensor in one message. */
#ifndef DTF_CONTROL_TRANSFER_GRPC_UNARY_SENDER_H
#define DTF_CONTROL_TRANSFER_GRPC_UNARY_SENDER_H

#include "control/rpc/server.h"

void unary_serve_recv_tensor(void *context, struct server_call *call, void *message);
void unary_serve_recv_buf(void *context, struct server_call *call, void *message);

#endif
