#include "control/checkpoint/shard_index.h"

#include "base/error.h"

#include <jansson.h>
#include <limits.h>
#include <string.h>

bool shard_index_is_named(const char *path)
{
    const char *name = path_last_name(path);
    return strstr(name, ".safetensors.index.") && path_has_suffix(name, ".json") && !path_is_attributes(name);
}

static dtf_code check_map(json_t *promised, const char *path, const struct tree *tree,
                          const struct safetensors *tensors, dtf_error *error)
{
    if (!json_is_object(promised))
        return error_set(error, DTF_DATA_LOSS, "it has no \"weight_map\" object");
    const char *tensor;
    json_t *value;
    json_object_foreach(promised, tensor, value) {
        const char *shard = json_string_value(value);
        if (!shard)
            return error_set(error, DTF_DATA_LOSS, "the shard of tensor \"%.200s\" must be a string", tensor);
        char within[PATH_MAX];
        snprintf(within, sizeof within, "%.*s%s", (int)(path_last_name(path) - path), path, shard);
        const struct tree_entry *entry = tree_find(tree, within);
        if (!entry)
            return error_set(
                error, DTF_DATA_LOSS,
                "the shard \"%.200s\" is missing from the folder; fetch it again, or leave the index "
                "out with --exclude",
                shard);
        if (!entry->left_out && !safetensors_find(&tensors[entry - tree->entries], tensor))
            return error_set(error, DTF_DATA_LOSS, "it puts tensor \"%.200s\" in \"%.200s\", which lacks it",
                             tensor, shard);
    }
    return DTF_OK;
}

dtf_code shard_index_check(const char *text, size_t size, const char *path, const struct tree *tree,
                           const struct safetensors *tensors, dtf_error *error)
{
    json_error_t problem;
    json_t *root = json_loadb(text, size, 0, &problem);
    if (!root)
        return error_set(error, DTF_DATA_LOSS, "bad JSON at line %d, column %d: %s", problem.line,
                         problem.column, problem.text);
    dtf_code code = check_map(json_object_get(root, "weight_map"), path, tree, tensors, error);
    json_decref(root);
    return code;
}
