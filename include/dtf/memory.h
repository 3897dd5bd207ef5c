/* Memory and files that are registered ahead, so that tensors in them move without a copy. */
#ifndef DTF_MEMORY_H
#define DTF_MEMORY_H

#include <dtf/buffer.h>
#include <dtf/error.h>
#include <dtf/node.h>

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Memory aligned to 64 bytes, which a child of fork() must not rely on. Past the locked-memory limit it is
 * handed out unregistered, and moves as any other memory does. Blocks while new pages are pinned. */
DTF_EXPORT dtf_code dtf_alloc(dtf_node *node, size_t size, void **memory, dtf_error *error);

/* No operation may be using the memory. NULL is harmless. Does not block: the node keeps the memory for
 * reuse, and gives it back in the background once it has been unused for 30 s, or sooner if it keeps too
 * much. */
DTF_EXPORT void dtf_free(dtf_node *node, void *memory);

/* Registers host memory of the caller's own, so that any part of it moves as dtf_alloc's does. Set
 * `struct_size`, `access`, `data` and `size`. Without DTF_ACCESS_RECEIVE no peer ever gets the right to write
 * it, and a receive into it is DTF_INVALID_ARGUMENT. It may overlap no other region, nor the node's own
 * memory: DTF_ALREADY_EXISTS. After a failure, as past the locked-memory limit, the memory still moves as any
 * other does. With several transports, it fails only if all refuse. Blocks while pages are pinned. */
DTF_EXPORT dtf_code dtf_register_memory(dtf_node *node, const dtf_buffer *region, dtf_error *error);

/* `data` is the region's start. The memory must stay mapped until this succeeds, or the node has stopped: a
 * card keeps the old pages. Fails with DTF_FAILED_PRECONDITION while a send, a receive, a collective, a
 * publication or a version uses the region; don't start one meanwhile. Blocks. */
DTF_EXPORT dtf_code dtf_unregister_memory(dtf_node *node, void *data, dtf_error *error);

typedef struct dtf_file dtf_file;

/* Prepares the regular file that `fd` has open for dtf_publish_file; `name` is for messages. The descriptor
 * is duplicated. The file is registered read-only if memory and the lock limit have room, and is read piece
 * by piece otherwise. Receives that start after it has been truncated or rewritten fail with
 * DTF_DATA_LOSS; one that is already under way may not notice. Blocks. */
DTF_EXPORT dtf_code dtf_file_open(dtf_node *node, int fd, const char *name, dtf_file **file,
                                  dtf_error *error);

/* The file is released once no published tensor refers to it. */
DTF_EXPORT void dtf_file_close(dtf_file *file);

#ifdef __cplusplus
}
#endif

#endif
