#include "manifest.h"

#include "message.h"

#include <jansson.h>
#include <string.h>

#define MANIFEST_VERSION 1

dtf_code manifest_encode(const struct checkpoint *checkpoint, char **text, dtf_error *error)
{
    json_t *files = json_array();
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const struct checkpoint_file *file = &checkpoint->files[i];
        json_error_t problem;
        json_t *entry = json_pack_ex(&problem, 0, "{s:s, s:I, s:I}", "path", file->path, "size",
                                     (json_int_t)file->size, "header_size", (json_int_t)file->header_size);
        if (json_array_append_new(files, entry) < 0) {
            json_decref(files);
            return FAIL(error, DTF_FAILED_PRECONDITION, "list " QUOTED " in the manifest: %s", file->path,
                        entry ? "out of memory" : problem.text);
        }
    }
    json_t *root =
        json_pack("{s:i, s:s, s:b, s:b, s:o}", "version", MANIFEST_VERSION, "instance", checkpoint->instance,
                  "folder", checkpoint->is_folder, "resumable", checkpoint->resumable, "files", files);
    *text = json_dumps(root, JSON_COMPACT);
    json_decref(root);
    return *text ? DTF_OK : FAIL(error, DTF_RESOURCE_EXHAUSTED, "write the manifest: out of memory");
}

/* Whether `inner` is `outer`, or lies inside it. */
static bool path_covers(const char *outer, const char *inner)
{
    size_t length = strlen(outer);
    return strncmp(outer, inner, length) == 0 && (inner[length] == '\0' || inner[length] == '/');
}

static dtf_code decode_file(json_t *entry, struct checkpoint *checkpoint, dtf_error *error)
{
    const char *path;
    json_int_t size;
    json_int_t header_size;
    json_error_t problem;
    if (json_unpack_ex(entry, &problem, 0, "{s:s, s:I, s:I}", "path", &path, "size", &size, "header_size",
                       &header_size) < 0)
        return FAIL(error, DTF_DATA_LOSS, "%s", problem.text);
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const char *other = checkpoint->files[i].path;
        if (path_covers(other, path) || path_covers(path, other))
            return FAIL(error, DTF_DATA_LOSS, "the path " QUOTED " collides with " QUOTED, path, other);
    }
    /* A negative size becomes one that is beyond the bounds. */
    return checkpoint_add_file(checkpoint, path, (uint64_t)size, (uint64_t)header_size, error);
}

static dtf_code decode(json_t *root, struct checkpoint *checkpoint, dtf_error *error)
{
    if (json_integer_value(json_object_get(root, "version")) != MANIFEST_VERSION)
        return FAIL(error, DTF_DATA_LOSS, "its version is not %d; run the same release of dtf at both ends",
                    MANIFEST_VERSION);
    const char *instance;
    int is_folder;
    json_t *files;
    json_error_t problem;
    if (json_unpack_ex(root, &problem, 0, "{s:s, s:b, s:o}", "instance", &instance, "folder", &is_folder,
                       "files", &files) < 0)
        return FAIL(error, DTF_DATA_LOSS, "%s", problem.text);
    if (strlen(instance) != CHECKPOINT_INSTANCE_DIGITS ||
        strspn(instance, "0123456789abcdef") != CHECKPOINT_INSTANCE_DIGITS)
        return FAIL(error, DTF_DATA_LOSS, "the instance is not %d hex digits", CHECKPOINT_INSTANCE_DIGITS);
    memcpy(checkpoint->instance, instance, sizeof checkpoint->instance);
    checkpoint->is_folder = is_folder;
    checkpoint->resumable = json_is_true(json_object_get(root, "resumable"));

    size_t count = json_array_size(files);
    if (count == 0 || (count > 1 && !is_folder))
        return FAIL(error, DTF_DATA_LOSS, "it lists %zu files for a %s", count,
                    is_folder ? "folder" : "file");
    for (size_t i = 0; i < count; i++) {
        dtf_code code = decode_file(json_array_get(files, i), checkpoint, error);
        if (code)
            return code;
    }
    if (checkpoint_totals(checkpoint).header_bytes == 0)
        return FAIL(error, DTF_DATA_LOSS, "it lists no safetensors file");
    return DTF_OK;
}

dtf_code manifest_decode(const char *text, size_t size, struct checkpoint *checkpoint, dtf_error *error)
{
    json_error_t problem;
    json_t *root = json_loadb(text, size, JSON_REJECT_DUPLICATES, &problem);
    dtf_code code = root ? decode(root, checkpoint, error) : FAIL(error, DTF_DATA_LOSS, "%s", problem.text);
    json_decref(root);
    return code ? FAIL(error, DTF_DATA_LOSS, "bad manifest: %s", error->message) : DTF_OK;
}
