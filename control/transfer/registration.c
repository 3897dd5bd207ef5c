/* The calls by which a program registers memory of its own. Only this part knows whether it is in use. */
#include "base/fork.h"
#include "base/sized.h"
#include "control/memory/memory.h"
#include "control/transfer/receive.h"
#include "control/transfer/send.h"

#include <inttypes.h>

static dtf_code check_region(const dtf_buffer *region, dtf_error *error)
{
    if (!buffer_is_in_host_memory(region) || region->reserved[0] != 0 || region->reserved[1] != 0)
        return error_set(error, DTF_UNIMPLEMENTED,
                         "only host memory can be registered; zero the other fields");
    if (region->access == 0 || (region->access & ~(uint32_t)(DTF_ACCESS_SEND | DTF_ACCESS_RECEIVE)))
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "set `access` to DTF_ACCESS_SEND, DTF_ACCESS_RECEIVE or both");
    if (!region->data || region->size == 0 || region->size > UINTPTR_MAX - (uintptr_t)region->data)
        return error_set(error, DTF_INVALID_ARGUMENT, "that is no range of memory; set `data` and `size`");
    return DTF_OK;
}

dtf_code dtf_register_memory(dtf_node *node, const dtf_buffer *theirs, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("register memory", error);
    if (!node || !theirs)
        return error_set(error, DTF_INVALID_ARGUMENT, "register memory: the node or the region is NULL");
    if (sized_is_unset(theirs))
        return refuse_unsized("register memory", "region", error);
    dtf_buffer region;
    sized_read(&region, sizeof region, theirs);
    region.struct_size = sizeof region;
    dtf_code code = check_region(&region, error);
    if (code == DTF_OK)
        code = memory_register(parts_of(node)->memory, &region, error);
    if (code != DTF_OK)
        error_prefix(error, "register %" PRIu64 " bytes at %p", region.size, region.data);
    return code;
}

static const dtf_bytes *publications_find_user(const struct transfer *transfer, const dtf_buffer *region)
{
    TABLE_FOR_EACH(struct publication, publication, &transfer->publications, link)
        if (source_overlaps(&publication->source, region))
            return &publication->source.name;
    return NULL;
}

static dtf_code check_unused(void *context, const dtf_buffer *region, dtf_error *error)
{
    struct transfer *transfer = context;
    pthread_mutex_lock(&transfer->lock);
    const dtf_bytes *name;
    const char *use = (name = sends_find_user(transfer, region)) ? "being sent from it; wait for the send"
                      : (name = receives_find_user(transfer, region))
                          ? "being received into it; wait for the receive"
                      : !transfer->stopped && (name = publications_find_user(transfer, region))
                          ? "published from it; unpublish it first"
                          : NULL;
    if (use)
        error_format(error, DTF_FAILED_PRECONDITION, "\"%.*s\" is %s", NAME_ARGS(*name), use);
    pthread_mutex_unlock(&transfer->lock);
    char tensor[MAX_NAME_IN_MESSAGE + 1];
    if (!use && catalog_uses(transfer->catalog, region, tensor, sizeof tensor))
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "\"%s\" of a model is in it; retire that version first", tensor);
    return use ? DTF_FAILED_PRECONDITION : DTF_OK;
}

dtf_code dtf_unregister_memory(dtf_node *node, void *data, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("unregister memory", error);
    if (!node)
        return error_set(error, DTF_INVALID_ARGUMENT, "unregister memory: the node is NULL");
    const struct parts *parts = parts_of(node);
    dtf_code code = memory_unregister(parts->memory, data, check_unused, parts->transfer, error);
    if (code != DTF_OK)
        error_prefix(error, "unregister the memory at %p", data);
    return code;
}
