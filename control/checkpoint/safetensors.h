/* The header of a safetensors file: 8 bytes that give the length of a JSON object, and that object. The
 * tensors' bytes follow it. Nothing in a header is trusted. Errors are DTF_DATA_LOSS, and leave naming the
 * file to the caller. */
#ifndef DTF_CONTROL_CHECKPOINT_SAFETENSORS_H
#define DTF_CONTROL_CHECKPOINT_SAFETENSORS_H

#include <dtf/tensor.h>

#define SAFETENSORS_METADATA_KEY "__metadata__"
#define SAFETENSORS_PREFIX_SIZE 8
#define SAFETENSORS_MAX_JSON_SIZE 100000000 /* The format's own limit. */

struct safetensors_entry {
    const char *name; /* In the shape's allocation. */
    dtf_dtype dtype;
    uint32_t rank;
    int64_t *shape;
    uint64_t offset; /* From the start of the file. */
    uint64_t size;
};

struct safetensors {
    size_t count;
    struct safetensors_entry *entries; /* By name. They tile the file's data. */
};

/* Gives the size of the header, prefix included. `prefix` is not read if the file is too short for one. */
dtf_code safetensors_header_size(const void *prefix, uint64_t file_size, uint64_t *size, dtf_error *error);

/* `header` includes the prefix. On failure there is nothing to free. */
dtf_code safetensors_parse(const void *header, uint64_t header_size, uint64_t file_size,
                           struct safetensors *tensors, dtf_error *error);

/* NULL if there is none. */
const struct safetensors_entry *safetensors_find(const struct safetensors *tensors, const char *name);

/* What a header calls the dtype, or NULL if the format lacks it. */
const char *safetensors_dtype_name(dtf_dtype dtype);

void safetensors_free(struct safetensors *tensors);

#endif
