/* The names of TensorFlow's methods. */
#ifndef DTF_CONTROL_WORKER_METHODS_H
#define DTF_CONTROL_WORKER_METHODS_H

#define METHOD_GET_STATUS "/tensorflow.WorkerService/GetStatus"
#define METHOD_RECV_TENSOR "/tensorflow.WorkerService/RecvTensor"
#define METHOD_RECV_BUF "/tensorflow.WorkerService/RecvBuf"

#endif
