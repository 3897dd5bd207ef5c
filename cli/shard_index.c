#include "shard_index.h"

#include "message.h"

#include <jansson.h>
#include <string.h>

/* The file's path as the index would spell it, or NULL if it lies outside the index's folder. */
static const char *shard_name(const struct checkpoint_file *file, const char *index_path)
{
    const char *slash = strrchr(index_path, '/');
    size_t length = slash ? (size_t)(slash + 1 - index_path) : 0;
    return strncmp(file->path, index_path, length) == 0 ? file->path + length : NULL;
}

static void remove_found(json_t *promised, const char *shard, const struct safetensors *tensors)
{
    for (size_t i = 0; i < tensors->count; i++) {
        const char *where = json_string_value(json_object_get(promised, tensors->entries[i].name));
        if (where && strcmp(where, shard) == 0)
            json_object_del(promised, tensors->entries[i].name);
    }
}

static dtf_code check_map(json_t *promised, const char *path, const struct checkpoint *checkpoint,
                          dtf_error *error)
{
    if (!json_is_object(promised))
        return FAIL(error, DTF_DATA_LOSS, "it has no \"weight_map\" object");
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const char *shard = shard_name(&checkpoint->files[i], path);
        if (shard)
            remove_found(promised, shard, &checkpoint->files[i].tensors);
    }
    void *missing = json_object_iter(promised);
    if (!missing)
        return DTF_OK;

    const char *tensor = json_object_iter_key(missing);
    const char *where = json_string_value(json_object_iter_value(missing));
    if (!where)
        return FAIL(error, DTF_DATA_LOSS, "the shard of tensor " QUOTED " must be a string", tensor);
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const char *shard = shard_name(&checkpoint->files[i], path);
        if (shard && strcmp(shard, where) == 0)
            return FAIL(error, DTF_DATA_LOSS, "it puts tensor " QUOTED " in " QUOTED ", which lacks it",
                        tensor, where);
    }
    return FAIL(error, DTF_DATA_LOSS, "the shard " QUOTED " is missing from the folder; fetch it again",
                where);
}

dtf_code shard_index_check(const char *text, size_t size, const char *path,
                           const struct checkpoint *checkpoint, dtf_error *error)
{
    json_error_t problem;
    json_t *root = json_loadb(text, size, 0, &problem);
    if (!root)
        return FAIL(error, DTF_DATA_LOSS, "bad JSON at line %d, column %d: %s", problem.line, problem.column,
                    problem.text);
    dtf_code code = check_map(json_object_get(root, "weight_map"), path, checkpoint, error);
    json_decref(root);
    return code;
}
