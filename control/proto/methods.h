/* The names of TensorFlow's methods, and of the one that it lacks. */
#ifndef DTF_CONTROL_PROTO_METHODS_H
#define DTF_CONTROL_PROTO_METHODS_H

#define METHOD_GET_STATUS "/tensorflow.WorkerService/GetStatus"
#define METHOD_CREATE_WORKER_SESSION "/tensorflow.WorkerService/CreateWorkerSession"
#define METHOD_DELETE_WORKER_SESSION "/tensorflow.WorkerService/DeleteWorkerSession"
#define METHOD_CLEANUP_GRAPH "/tensorflow.WorkerService/CleanupGraph"
#define METHOD_CLEANUP_ALL "/tensorflow.WorkerService/CleanupAll"
#define METHOD_RECV_TENSOR "/tensorflow.WorkerService/RecvTensor"
#define METHOD_RECV_BUF "/tensorflow.WorkerService/RecvBuf"
#define METHOD_ABORT_STEP "/dtf.Worker/AbortStep"

#endif
