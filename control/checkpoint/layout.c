#include "control/checkpoint/layout.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/json_write.h"
#include "base/macros.h"
#include "control/checkpoint/safetensors.h"
#include "control/transfer/tensor.h"

#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>

#define HEADER_ALIGNMENT 8
#define WIDEST_ELEMENT_BITS 64

static dtf_code write_entry(FILE *out, const struct manifest_item *item, const struct tensor_metadata *tensor,
                            uint64_t begin, dtf_error *error)
{
    const char *dtype = safetensors_dtype_name((dtf_dtype)tensor->dtype);
    if (!dtype)
        return error_set(
            error, DTF_FAILED_PRECONDITION,
            "a safetensors file can't hold the %s tensor \"%.200s\"; unpublish it, or publish it with "
            "another dtype",
            dtype_name((dtf_dtype)tensor->dtype), item->name);
    json_t *name = json_string(item->name);
    bool is_usable = name && strcmp(item->name, SAFETENSORS_METADATA_KEY) != 0;
    json_decref(name);
    if (!is_usable)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "a safetensors file can't hold the name \"%.200s\", which is reserved or not UTF-8",
                         item->name);
    json_write_string(out, item->name);
    fprintf(out, ":{\"dtype\":\"%s\",\"shape\":[", dtype);
    for (uint32_t i = 0; i < tensor->rank; i++)
        fprintf(out, "%s%" PRId64, i ? "," : "", tensor->dims[i]);
    fprintf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", begin, begin + item->size);
    return DTF_OK;
}

/* With the widest elements first, every tensor is aligned in the file. */
static dtf_code write_entries(FILE *out, const struct manifest *manifest, uint64_t *offsets, dtf_error *error)
{
    uint64_t end = 0;
    const char *separator = "";
    for (unsigned bits = WIDEST_ELEMENT_BITS; bits >= CHAR_BIT; bits /= 2) {
        for (size_t i = 0; i < manifest->count; i++) {
            struct tensor_metadata tensor;
            int64_t dims[DTF_MAX_RANK];
            dtf_code code = tensor_metadata_decode(manifest->items[i].metadata, &tensor, dims, error);
            if (code != DTF_OK)
                return code;
            if (MIN(MAX(dtf_dtype_bits((dtf_dtype)tensor.dtype), CHAR_BIT), WIDEST_ELEMENT_BITS) != bits)
                continue;
            fputs(separator, out);
            if ((code = write_entry(out, &manifest->items[i], &tensor, end, error)) != DTF_OK)
                return code;
            separator = ",";
            offsets[i] = end;
            end += manifest->items[i].size;
        }
    }
    return DTF_OK;
}

static dtf_code lay_out_tensors(const struct manifest *manifest, struct layout *layout, dtf_error *error)
{
    if (manifest->shard)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "it has only a shard of \"%.200s\"; read it with a subscriber to all of the ranks",
                         manifest->shard->name);
    layout->offsets = calloc(manifest->count + 1, sizeof *layout->offsets);
    FILE *out = layout->offsets ? open_memstream(&layout->header, &layout->header_size) : NULL;
    if (!out)
        return error_no_memory(error);
    fprintf(out, "%*s{", SAFETENSORS_PREFIX_SIZE, "");
    dtf_code code = write_entries(out, manifest, layout->offsets, error);
    fputc('}', out);
    fprintf(out, "%*s", (int)(-(unsigned long)ftell(out) % HEADER_ALIGNMENT), "");
    layout->header = json_write_finish(out, &layout->header);
    if (code != DTF_OK || !layout->header)
        return code != DTF_OK ? code : error_no_memory(error);
    if (layout->header_size - SAFETENSORS_PREFIX_SIZE > SAFETENSORS_MAX_JSON_SIZE)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "a safetensors file's header can't list that many tensors");
    store_u64(&(uint8_t *){(uint8_t *)layout->header}, layout->header_size - SAFETENSORS_PREFIX_SIZE);
    for (size_t i = 0; i < manifest->count; i++)
        layout->offsets[i] += layout->header_size;
    layout->targets[layout->count++] = (struct target){.path = "model.safetensors",
                                                       .items = manifest->items,
                                                       .item_count = manifest->count,
                                                       .size = layout->header_size + manifest->stored_bytes,
                                                       .mode = DEFFILEMODE};
    return DTF_OK;
}

/* Finds its folder, which must have been listed, so that every name in the path has been checked. */
static bool find_parent(const struct layout *layout, struct target *target)
{
    const char *name = path_last_name(target->path);
    const struct target *previous = &layout->targets[layout->count - 1];
    if (strlen(target->path) >= PATH_MAX || name[0] == '\0' || strlen(name) > NAME_MAX ||
        strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
        (layout->count > 1 && path_compare(previous->path, target->path) >= 0))
        return false;
    if (name == target->path)
        return true;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(name - 1 - target->path), target->path);
    const struct target *parent = layout_find(layout, folder);
    target->parent = parent ? (size_t)(parent - layout->targets) : 0;
    return parent && parent->is_folder;
}

static dtf_code add_target(const struct manifest_item *item, const struct left_out *rules,
                           struct layout *layout, dtf_error *error)
{
    struct target target = {.path = item->name,
                            .items = item,
                            .item_count = item->kind == MANIFEST_FILE,
                            .size = item->kind == MANIFEST_FILE ? item->size : 0,
                            .mtime_ns = item->mtime_ns,
                            .mode = item->mode & ACCESSPERMS,
                            .is_folder = item->kind == MANIFEST_FOLDER,
                            .has_mtime = true};
    if (layout->count == 0 ? target.is_folder && strcmp(target.path, ".") != 0
                           : !find_parent(layout, &target))
        return error_set(error, DTF_DATA_LOSS, "bad manifest: the path \"%.200s\" is unsafe, or out of place",
                         target.path);
    target.left_out =
        layout->count > 0 && (item->kind == MANIFEST_LEFT_OUT || layout->targets[target.parent].left_out ||
                              left_out_has_path(rules, target.path));
    layout->targets[layout->count++] = target;
    return DTF_OK;
}

dtf_code layout_make(const struct manifest *manifest, struct left_out *rules, struct layout *layout,
                     dtf_error *error)
{
    if (!(layout->targets = calloc(manifest->count - manifest->tensors + 1, sizeof *layout->targets)))
        return error_no_memory(error);
    if (manifest->count == 0 || manifest->items[0].kind == MANIFEST_TENSOR)
        return lay_out_tensors(manifest, layout, error);
    dtf_code code = DTF_OK;
    for (size_t i = 0; code == DTF_OK && i < manifest->count; i++) {
        const struct manifest_item *item = &manifest->items[i];
        if (item->kind == MANIFEST_EXCLUDE)
            code = left_out_add_patterns(rules, &item->name, 1, error);
        else if (item->kind != MANIFEST_FILE_TENSOR)
            code = add_target(item, rules, layout, error);
    }
    return code;
}

static int compare_to_target(const void *path, const void *target)
{
    return path_compare(path, ((const struct target *)target)->path);
}

struct target *layout_find(const struct layout *layout, const char *path)
{
    return bsearch(path, layout->targets + 1, layout->count - 1, sizeof *layout->targets, compare_to_target);
}

void layout_free(struct layout *layout)
{
    free(layout->targets);
    free(layout->header);
    free(layout->offsets);
    *layout = (struct layout){0};
}
