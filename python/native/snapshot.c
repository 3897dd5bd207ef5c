#include "python/native/snapshot.h"

#include "base/error.h"
#include "base/macros.h"

#include <sys/mman.h>

/* How much is copied between two looks for Ctrl-C. It is large enough for memcpy to bypass the cache. */
#define COPY_STEP (256 * MIB)
/* On AMD's processors, the kernel copies three times slower to an address that lies 1 to 31 bytes further
 * into its page than the source does. Large arrays begin just after the start of a page, so large copies
 * begin in the middle of one. */
#define PAGE (4 * KIB)
#define LEAST_OFFSET_SIZE (64 * KIB)

/* Gives the offset for the next copy, and moves `end` past it. */
static size_t place(size_t *end, size_t size)
{
    size_t start = *end + (size < LEAST_OFFSET_SIZE ? 0 : (PAGE / 2 - *end) % PAGE);
    *end = start < *end || size > SIZE_MAX - start ? SIZE_MAX : start + size;
    return start;
}

void snapshot_free(struct snapshot *snapshot, dtf_node *node)
{
    if (node && snapshot->was_filled)
        dtf_unregister_memory(node, snapshot->data, NULL);
    if (snapshot->data)
        munmap(snapshot->data, snapshot->size);
    *snapshot = (struct snapshot){0};
}

static dtf_code resize(struct snapshot *snapshot, size_t size, struct call *call)
{
    if (size != snapshot->size)
        snapshot_free(snapshot, call->node->dtf);
    if (size == snapshot->size)
        return DTF_OK;
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return error_set(&call->error, DTF_RESOURCE_EXHAUSTED,
                         "take a snapshot of %zu bytes: out of memory; `copy=False` needs none", size);
    madvise(data, size, MADV_HUGEPAGE);
    /* Or each fork, as for a DataLoader's worker, would have these pages copied. */
    madvise(data, size, MADV_DONTFORK);
    *snapshot = (struct snapshot){.data = data, .size = size};
    return DTF_OK;
}

/* `offsets` has room for where each extent goes. */
static void fill(struct snapshot *snapshot, struct arrays *arrays, struct extent *extents, size_t count,
                 size_t *offsets, struct call *call)
{
    size_t end = 0;
    for (size_t i = 0; i < count; i++) {
        offsets[i] = place(&end, extents[i].size);
        for (size_t at = 0; at < extents[i].size && call_goes_on(call); at += COPY_STEP)
            memcpy(snapshot->data + offsets[i] + at, extents[i].data + at,
                   MIN(extents[i].size - at, COPY_STEP));
    }
    for (size_t i = 0; i < arrays->count && call->error.code == DTF_OK; i++) {
        dtf_tensor *tensor = &arrays->tensors[i];
        const struct extent *extent = extents_find(extents, count, tensor->data);
        if (arrays->elements[i].strides && call_goes_on(call)) {
            tensor->data = snapshot->data + place(&end, tensor->size);
            arrays_gather(arrays, i);
        } else if (extent) {
            tensor->data = snapshot->data + offsets[extent - extents] + ((char *)tensor->data - extent->data);
        }
    }
    if (call->error.code != DTF_OK || snapshot->was_filled)
        return;
    /* Only now does each page exist. Memory that can't be registered moves all the same. */
    snapshot->was_filled = true;
    dtf_buffer region = {.struct_size = sizeof region,
                         .access = DTF_ACCESS_SEND,
                         .data = snapshot->data,
                         .size = snapshot->size};
    dtf_register_memory(call->node->dtf, &region, NULL);
}

void snapshot_take(struct snapshot *snapshot, struct arrays *arrays, bool all, struct call *call)
{
    size_t count = 0, size = 0;
    struct extent *extents = arrays_extents(arrays, &count);
    size_t *offsets = calloc(count + 1, sizeof *offsets);
    if (!all)
        count = 0;
    for (size_t i = 0; extents && i < count; i++)
        place(&size, extents[i].size);
    for (size_t i = 0; i < arrays->count; i++)
        if (arrays->elements[i].strides)
            place(&size, arrays->tensors[i].size);
    if (!extents || !offsets)
        error_format(&call->error, DTF_RESOURCE_EXHAUSTED, "take a snapshot: out of memory");
    else if (resize(snapshot, size, call) == DTF_OK && size > 0)
        fill(snapshot, arrays, extents, count, offsets, call);
    free(offsets);
    free(extents);
}
