// The C interface of libdtf_tensorflow.so, which the Python package calls once TensorFlow is imported.
#ifndef DTF_ADAPTER_LIBRARY_H
#define DTF_ADAPTER_LIBRARY_H

#include <dtf/error.h>

extern "C" {

// Registers the protocols grpc+rdma and grpc+shm. Returns NULL, or a static error text. Harmless to repeat.
DTF_EXPORT const char *dtf_tensorflow_register(void);

// A JSON array with the object that <dtf/stats.h> describes for each server that the process has had, oldest
// first. NULL if memory ran out. Free it with dtf_tensorflow_free.
DTF_EXPORT char *dtf_tensorflow_stats(void);
DTF_EXPORT void dtf_tensorflow_free(char *text);

// For the process's exit: fails pending transfers, and ends the plugins' threads. Blocks for a bounded time.
// The statistics stay readable.
DTF_EXPORT void dtf_tensorflow_shutdown(void);
}

#endif
