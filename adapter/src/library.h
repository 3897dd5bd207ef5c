// The C interface of libdtf_tensorflow.so, which the Python package calls once TensorFlow is imported.
#ifndef DTF_ADAPTER_LIBRARY_H
#define DTF_ADAPTER_LIBRARY_H

#include <dtf/error.h>

#include <cstddef>
#include <cstdint>

extern "C" {

// Registers the protocols of protocols.h. Returns NULL, or a static error text. Harmless to repeat.
DTF_EXPORT const char *dtf_tensorflow_register(void);

// For the servers that are created later.
DTF_EXPORT void dtf_tensorflow_configure(bool writable_heap, int peer_timeout_ms);

// A JSON array with the object that <dtf/stats.h> describes for each server that the process has had, oldest
// first. NULL if memory ran out. Free it with dtf_tensorflow_free.
DTF_EXPORT char *dtf_tensorflow_stats(void);
DTF_EXPORT void dtf_tensorflow_free(char *text);

struct dtf_tensorflow_publication {
    const char *name;
    size_t name_size;
    int32_t dtype; // A dtf_dtype.
    int32_t rank;
    const int64_t *shape;
    const char *data;
    size_t size;
    uint64_t token; // Above 0. The data must stay unchanged until dtf_tensorflow_next_released gives it.
};

// Adds or replaces them all at once, or none. Their names differ. Every token is released in time, either
// way.
DTF_EXPORT dtf_code dtf_tensorflow_publish(const dtf_tensorflow_publication *list, size_t count,
                                           dtf_error *error);

// False if nothing is published under the name.
DTF_EXPORT bool dtf_tensorflow_unpublish(const char *name, size_t name_size);

// A token whose data is neither published nor being read any more, or 0.
DTF_EXPORT uint64_t dtf_tensorflow_next_released(void);

// For the process's exit: fails pending transfers, and ends the plugins' threads. Blocks for a bounded time.
// The statistics stay readable.
DTF_EXPORT void dtf_tensorflow_shutdown(void);
}

#endif
