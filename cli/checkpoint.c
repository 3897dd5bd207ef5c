#include "checkpoint.h"

#include "message.h"

#include <dtf/transfer.h>

#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Refusing every leading dot covers "." and "..", and also keeps a server from planting .bashrc or .git. */
static bool is_safe_path(const char *path)
{
    if (strlen(path) >= CHECKPOINT_MAX_PATH)
        return false;
    for (int depth = 0; depth < CHECKPOINT_MAX_DEPTH; depth++) {
        size_t length = strcspn(path, "/");
        if (length == 0 || length > NAME_MAX || path[0] == '.')
            return false;
        if (path[length] == '\0')
            return true;
        path += length + 1;
    }
    return false;
}

static void name_head(struct checkpoint *checkpoint, size_t index)
{
    struct checkpoint_file *file = &checkpoint->files[index];
    snprintf(file->head_name, sizeof file->head_name, CHECKPOINT_RESERVED_PREFIX "%s/%zu",
             checkpoint->instance, index);
}

void checkpoint_set_instance(struct checkpoint *checkpoint, uint64_t instance)
{
    snprintf(checkpoint->instance, sizeof checkpoint->instance, "%016" PRIx64, instance);
    for (size_t i = 0; i < checkpoint->file_count; i++)
        name_head(checkpoint, i);
}

dtf_code checkpoint_add_file(struct checkpoint *checkpoint, const char *path, uint64_t size,
                             uint64_t header_size, dtf_error *error)
{
    if (checkpoint->file_count == CHECKPOINT_MAX_FILES)
        return FAIL(error, DTF_OUT_OF_RANGE, "a checkpoint has at most %d files", CHECKPOINT_MAX_FILES);
    if (!is_safe_path(path))
        return FAIL(error, DTF_OUT_OF_RANGE,
                    "unsafe path " QUOTED ": it must be relative, with at most %d parts and none hidden",
                    path, CHECKPOINT_MAX_DEPTH);
    if (size > (header_size ? CHECKPOINT_MAX_FILE_SIZE : CHECKPOINT_MAX_COMPANION_SIZE) || header_size > size)
        return FAIL(error, DTF_OUT_OF_RANGE, QUOTED " can't have %" PRIu64 " bytes with a header of %" PRIu64,
                    path, size, header_size);
    if (checkpoint_totals(checkpoint).header_bytes + header_size > CHECKPOINT_MAX_HEADERS_SIZE)
        return FAIL(error, DTF_OUT_OF_RANGE, "a checkpoint's headers take at most %s together",
                    units_size(CHECKPOINT_MAX_HEADERS_SIZE).text);

    if (!checkpoint->files)
        checkpoint->files = calloc(CHECKPOINT_MAX_FILES, sizeof *checkpoint->files);
    char *copy = checkpoint->files ? strdup(path) : NULL;
    if (!copy)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    struct checkpoint_file *file = &checkpoint->files[checkpoint->file_count];
    *file = (struct checkpoint_file){.path = copy, .size = size, .header_size = header_size};
    name_head(checkpoint, checkpoint->file_count++);
    return DTF_OK;
}

static bool is_usable_name(const char *name, const json_t *taken)
{
    return name[0] && strlen(name) <= DTF_MAX_NAME && !json_object_get(taken, name) &&
           strncmp(name, CHECKPOINT_RESERVED_PREFIX, strlen(CHECKPOINT_RESERVED_PREFIX)) != 0;
}

void checkpoint_numbered_name(const struct checkpoint_file *file, size_t tensor,
                              char name[CHECKPOINT_NUMBERED_NAME_SIZE])
{
    snprintf(name, CHECKPOINT_NUMBERED_NAME_SIZE, "%s/%zu", file->head_name, tensor);
}

/* Returns false when memory runs out. */
static bool resolve_file(struct checkpoint_file *file, json_t *taken)
{
    for (size_t i = 0; i < file->tensors.count; i++) {
        struct safetensors_entry *entry = &file->tensors.entries[i];
        if (is_usable_name(entry->name, taken)) {
            if (json_object_set_new_nocheck(taken, entry->name, json_true()) < 0)
                return false;
            continue;
        }
        char numbered[CHECKPOINT_NUMBERED_NAME_SIZE];
        checkpoint_numbered_name(file, i, numbered);
        char *name = strdup(numbered);
        if (!name)
            return false;
        free(entry->name);
        entry->name = name;
    }
    return true;
}

dtf_code checkpoint_resolve_names(struct checkpoint *checkpoint, dtf_error *error)
{
    json_t *taken = json_object();
    bool resolved = taken != NULL;
    for (size_t i = 0; resolved && i < checkpoint->file_count; i++)
        resolved = resolve_file(&checkpoint->files[i], taken);
    json_decref(taken);
    return resolved ? DTF_OK : FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
}

uint64_t checkpoint_head_size(const struct checkpoint_file *file)
{
    return file->header_size ? file->header_size : file->size;
}

struct checkpoint_totals checkpoint_totals(const struct checkpoint *checkpoint)
{
    struct checkpoint_totals totals = {0};
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const struct checkpoint_file *file = &checkpoint->files[i];
        totals.tensors += file->tensors.count;
        totals.tensor_bytes += file->size - checkpoint_head_size(file);
        totals.header_bytes += file->header_size;
        totals.file_bytes += file->size;
    }
    return totals;
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        free(checkpoint->files[i].path);
        safetensors_free(&checkpoint->files[i].tensors);
    }
    free(checkpoint->files);
    *checkpoint = (struct checkpoint){0};
}
