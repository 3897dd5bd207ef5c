/* Memory that callers have registered themselves. */
#include "base/buffer.h"
#include "base/error.h"
#include "base/macros.h"
#include "control/memory/state.h"
#include "host/router/router.h"

#include <search.h>
#include <stdlib.h>

/* Regions never overlap each other, so a search finds one that overlaps its key. */
static int compare(const void *left, const void *right)
{
    const dtf_buffer *a = left, *b = right;
    return ranges_overlap(a->data, a->size, b->data, b->size) ? 0
           : (uintptr_t)a->data < (uintptr_t)b->data          ? -1
                                                              : 1;
}

static void forget(struct memory *memory, dtf_buffer *region)
{
    tdelete(region, &memory->regions, compare);
    pthread_mutex_lock(&memory->lock);
    tdelete(region, &memory->send_only, compare);
    memory->has_send_only = memory->send_only != NULL;
    pthread_mutex_unlock(&memory->lock);
    free(region);
}

static dtf_code add(struct memory *memory, const dtf_buffer *wanted, dtf_error *error)
{
    if (tfind(wanted, &memory->regions, compare))
        return error_set(error, DTF_ALREADY_EXISTS, "it overlaps a registered region; unregister that first");
    if (arena_overlaps(memory->arena, wanted->data, wanted->size))
        return error_set(error, DTF_ALREADY_EXISTS,
                         "it is the node's own memory, which needs no registering");
    dtf_buffer *region = malloc(sizeof *region);
    if (!region)
        return error_no_memory(error);
    *region = *wanted;
    pthread_mutex_lock(&memory->lock);
    bool kept = tsearch(region, &memory->regions, compare) &&
                ((region->access & DTF_ACCESS_RECEIVE) || tsearch(region, &memory->send_only, compare));
    memory->has_send_only = memory->send_only != NULL;
    pthread_mutex_unlock(&memory->lock);
    dtf_code code = kept ? DTF_OK : error_no_memory(error);
    /* New receives are refused by now, but a peer may have the right to write an earlier one's buffer. */
    if (code == DTF_OK && !(region->access & DTF_ACCESS_RECEIVE))
        code = node_check_unused(memory->node, region, DTF_ACCESS_RECEIVE, error);
    if (code == DTF_OK)
        code = memory->has_transports ? router_register_memory(memory->router, region, NULL, error)
                                      : buffer_check_mapping(region, error);
    if (code != DTF_OK)
        forget(memory, region);
    return code;
}

dtf_code memory_register(struct memory *memory, const dtf_buffer *region, dtf_error *error)
{
    pthread_mutex_lock(&memory->regions_changing);
    dtf_code code = add(memory, region, error);
    pthread_mutex_unlock(&memory->regions_changing);
    return code;
}

dtf_code memory_unregister(struct memory *memory, void *data, dtf_error *error)
{
    pthread_mutex_lock(&memory->regions_changing);
    dtf_buffer **found = tfind(&(dtf_buffer){.data = data, .size = 1}, &memory->regions, compare);
    dtf_buffer *region = found && (*found)->data == data ? *found : NULL;
    dtf_code code = region
                        ? node_check_unused(memory->node, region, DTF_ACCESS_SEND | DTF_ACCESS_RECEIVE, error)
                        : error_set(error, DTF_NOT_FOUND, "no registered region starts there");
    if (code == DTF_OK) {
        router_unregister_memory(memory->router, data);
        forget(memory, region);
    }
    pthread_mutex_unlock(&memory->regions_changing);
    return code;
}

OUT_OF_LINE static dtf_code check_send_only(struct memory *memory, void *data, uint64_t size,
                                            dtf_error *error)
{
    pthread_mutex_lock(&memory->lock);
    bool found = tfind(&(dtf_buffer){.data = data, .size = size}, &memory->send_only, compare);
    pthread_mutex_unlock(&memory->lock);
    return found ? error_set(
                       error, DTF_INVALID_ARGUMENT,
                       "the memory is registered only for sending; register it with DTF_ACCESS_RECEIVE too")
                 : DTF_OK;
}

dtf_code memory_check_receivable(struct memory *memory, void *data, uint64_t size, dtf_error *error)
{
    return memory->has_send_only ? check_send_only(memory, data, size, error) : DTF_OK;
}

/* The plugins have stopped, and dropped their registrations. */
void regions_free(struct memory *memory)
{
    while (memory->regions)
        forget(memory, *(dtf_buffer **)memory->regions);
}
