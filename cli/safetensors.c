#include "safetensors.h"

#include "message.h"

#include <endian.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define METADATA_KEY "__metadata__"

static const struct {
    const char *name;
    dtf_dtype dtype;
} dtypes[] = {
    {"BOOL", DTF_BOOL},
    {"F4", DTF_FLOAT4_E2M1},
    {"F6_E2M3", DTF_FLOAT6_E2M3},
    {"F6_E3M2", DTF_FLOAT6_E3M2},
    {"U8", DTF_UINT8},
    {"I8", DTF_INT8},
    {"F8_E5M2", DTF_FLOAT8_E5M2},
    {"F8_E4M3", DTF_FLOAT8_E4M3FN},
    {"F8_E8M0", DTF_FLOAT8_E8M0},
    {"F8_E4M3FNUZ", DTF_FLOAT8_E4M3FNUZ},
    {"F8_E5M2FNUZ", DTF_FLOAT8_E5M2FNUZ},
    {"I16", DTF_INT16},
    {"U16", DTF_UINT16},
    {"F16", DTF_FLOAT16},
    {"BF16", DTF_BFLOAT16},
    {"I32", DTF_INT32},
    {"U32", DTF_UINT32},
    {"F32", DTF_FLOAT32},
    {"C64", DTF_COMPLEX64},
    {"F64", DTF_FLOAT64},
    {"I64", DTF_INT64},
    {"U64", DTF_UINT64},
};

dtf_code safetensors_header_size(const void *prefix, uint64_t file_size, uint64_t *size, dtf_error *error)
{
    if (file_size < SAFETENSORS_PREFIX_SIZE)
        return FAIL(error, DTF_DATA_LOSS, "truncated: %" PRIu64 " bytes are too few for a safetensors file",
                    file_size);
    if (memcmp(prefix, "version ", SAFETENSORS_PREFIX_SIZE) == 0)
        return FAIL(error, DTF_DATA_LOSS,
                    "not a safetensors file, but probably a Git LFS pointer; run `git lfs pull`");
    uint64_t length;
    memcpy(&length, prefix, sizeof length);
    length = le64toh(length);
    if (length > SAFETENSORS_MAX_JSON_SIZE)
        return FAIL(error, DTF_DATA_LOSS,
                    "not a safetensors file: it claims a header of %" PRIu64 " bytes, and the limit is %d",
                    length, SAFETENSORS_MAX_JSON_SIZE);
    *size = SAFETENSORS_PREFIX_SIZE + length;
    if (*size > file_size)
        return FAIL(error, DTF_DATA_LOSS,
                    "truncated: the header needs %" PRIu64 " bytes, and the file has %" PRIu64
                    "; fetch the file again",
                    *size, file_size);
    return DTF_OK;
}

static bool is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static dtf_code parse_dtype(const json_t *value, struct safetensors_entry *entry, dtf_error *error)
{
    const char *name = json_string_value(value);
    if (!name || strlen(name) != json_string_length(value))
        return FAIL(error, DTF_DATA_LOSS, "\"dtype\" must be a type's name");
    for (size_t i = 0; i < sizeof dtypes / sizeof dtypes[0]; i++) {
        if (strcmp(name, dtypes[i].name) == 0) {
            entry->dtype = dtypes[i].dtype;
            return DTF_OK;
        }
    }
    return FAIL(error, DTF_DATA_LOSS, "unknown dtype " QUOTED, name);
}

/* Sets the rank and shape, and the size that they imply. */
static dtf_code parse_shape(const json_t *value, struct safetensors_entry *entry, dtf_error *error)
{
    if (!json_is_array(value) || json_array_size(value) > DTF_MAX_RANK)
        return FAIL(error, DTF_DATA_LOSS, "\"shape\" must be a list of at most %d sizes", DTF_MAX_RANK);
    entry->rank = (uint32_t)json_array_size(value);
    entry->shape = calloc(entry->rank + 1, sizeof *entry->shape);
    if (!entry->shape)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    uint64_t bits = dtf_dtype_bits(entry->dtype);
    for (uint32_t i = 0; i < entry->rank; i++) {
        const json_t *dimension = json_array_get(value, i);
        if (!is_count(dimension))
            return FAIL(error, DTF_DATA_LOSS, "\"shape\" must hold whole numbers that are not negative");
        entry->shape[i] = json_integer_value(dimension);
        if (__builtin_mul_overflow(bits, (uint64_t)entry->shape[i], &bits))
            return FAIL(error, DTF_DATA_LOSS, "the size of its shape overflows");
    }
    if (bits % 8)
        return FAIL(error, DTF_DATA_LOSS, "its %" PRIu64 " bits are not a whole number of bytes", bits);
    entry->size = bits / 8;
    return DTF_OK;
}

static dtf_code parse_offsets(const json_t *value, uint64_t header_size, struct safetensors_entry *entry,
                              dtf_error *error)
{
    const json_t *begin = json_array_get(value, 0);
    const json_t *end = json_array_get(value, 1);
    if (json_array_size(value) != 2 || !is_count(begin) || !is_count(end) ||
        json_integer_value(end) < json_integer_value(begin))
        return FAIL(error, DTF_DATA_LOSS, "\"data_offsets\" must be [begin, end], with 0 <= begin <= end");
    uint64_t size = (uint64_t)(json_integer_value(end) - json_integer_value(begin));
    if (size != entry->size)
        return FAIL(error, DTF_DATA_LOSS,
                    "its dtype and shape need %" PRIu64 " bytes, but its offsets span %" PRIu64, entry->size,
                    size);
    entry->offset = header_size + (uint64_t)json_integer_value(begin);
    return DTF_OK;
}

static dtf_code parse_entry(const char *name, const json_t *value, uint64_t header_size,
                            struct safetensors_entry *entry, dtf_error *error)
{
    entry->name = strdup(name);
    if (!entry->name)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    dtf_code code = parse_dtype(json_object_get(value, "dtype"), entry, error);
    if (code == DTF_OK)
        code = parse_shape(json_object_get(value, "shape"), entry, error);
    if (code == DTF_OK)
        code = parse_offsets(json_object_get(value, "data_offsets"), header_size, entry, error);
    return code ? FAIL(error, code, "tensor " QUOTED ": %s", name, error->message) : DTF_OK;
}

static dtf_code check_metadata(json_t *metadata, dtf_error *error)
{
    if (!json_is_null(metadata) && !json_is_object(metadata))
        return FAIL(error, DTF_DATA_LOSS, METADATA_KEY " must be an object");
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return FAIL(error, DTF_DATA_LOSS, METADATA_KEY " " QUOTED " must be a string", key);
    }
    return DTF_OK;
}

static dtf_code parse_entries(json_t *root, uint64_t header_size, struct safetensors *tensors,
                              dtf_error *error)
{
    if (!json_is_object(root))
        return FAIL(error, DTF_DATA_LOSS, "the header must be a JSON object");
    tensors->entries = calloc(json_object_size(root) + 1, sizeof *tensors->entries);
    if (!tensors->entries)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    const char *name;
    json_t *value;
    json_object_foreach(root, name, value) {
        dtf_code code =
            strcmp(name, METADATA_KEY) == 0
                ? check_metadata(value, error)
                : parse_entry(name, value, header_size, &tensors->entries[tensors->count++], error);
        if (code)
            return code;
    }
    return DTF_OK;
}

static int compare_entries(const void *left, const void *right)
{
    const struct safetensors_entry *a = left;
    const struct safetensors_entry *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return strcmp(a->name, b->name);
}

static dtf_code check_tiling(const struct safetensors *tensors, uint64_t header_size, uint64_t file_size,
                             dtf_error *error)
{
    uint64_t end = header_size;
    const char *previous = "";
    for (size_t i = 0; i < tensors->count; i++) {
        const struct safetensors_entry *entry = &tensors->entries[i];
        if (entry->offset < end)
            return FAIL(error, DTF_DATA_LOSS, "tensor " QUOTED " overlaps " QUOTED, entry->name, previous);
        if (entry->offset > end)
            return FAIL(error, DTF_DATA_LOSS, "a hole of %" PRIu64 " bytes lies before tensor " QUOTED,
                        entry->offset - end, entry->name);
        end += entry->size;
        previous = entry->name;
    }
    if (end > file_size)
        return FAIL(error, DTF_DATA_LOSS,
                    "truncated: the tensors need %" PRIu64 " bytes, and the file has %" PRIu64
                    "; fetch the file again",
                    end, file_size);
    if (end < file_size)
        return FAIL(error, DTF_DATA_LOSS, "%" PRIu64 " bytes at the end belong to no tensor",
                    file_size - end);
    return DTF_OK;
}

dtf_code safetensors_parse(const void *header, uint64_t header_size, uint64_t file_size,
                           struct safetensors *tensors, dtf_error *error)
{
    *tensors = (struct safetensors){0};
    uint64_t claimed;
    dtf_code code = safetensors_header_size(header, header_size, &claimed, error);
    if (code)
        return code;
    if (claimed != header_size)
        return FAIL(error, DTF_DATA_LOSS, "the header has %" PRIu64 " bytes, but claims %" PRIu64,
                    header_size, claimed);

    json_error_t problem;
    json_t *root =
        json_loadb((const char *)header + SAFETENSORS_PREFIX_SIZE, header_size - SAFETENSORS_PREFIX_SIZE,
                   JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &problem);
    if (!root)
        return FAIL(error, DTF_DATA_LOSS, "bad JSON in the header at line %d, column %d: %s", problem.line,
                    problem.column, problem.text);
    code = parse_entries(root, header_size, tensors, error);
    json_decref(root);
    if (code == DTF_OK) {
        qsort(tensors->entries, tensors->count, sizeof *tensors->entries, compare_entries);
        code = check_tiling(tensors, header_size, file_size, error);
    }
    if (code)
        safetensors_free(tensors);
    return code;
}

void safetensors_free(struct safetensors *tensors)
{
    for (size_t i = 0; i < tensors->count; i++) {
        free(tensors->entries[i].name);
        free(tensors->entries[i].shape);
    }
    free(tensors->entries);
    *tensors = (struct safetensors){0};
}
