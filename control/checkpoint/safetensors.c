#include "control/checkpoint/safetensors.h"

#include "base/error.h"
#include "base/macros.h"

#include <endian.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

struct cursor {
    const char *start, *at, *end;
};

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
        return error_set(error, DTF_DATA_LOSS,
                         "truncated: %" PRIu64 " bytes are too few for a safetensors file", file_size);
    if (memcmp(prefix, "version ", SAFETENSORS_PREFIX_SIZE) == 0)
        return error_set(error, DTF_DATA_LOSS,
                         "not a safetensors file, but probably a Git LFS pointer; run `git lfs pull`");
    uint64_t length;
    memcpy(&length, prefix, sizeof length);
    length = le64toh(length);
    if (length > SAFETENSORS_MAX_JSON_SIZE)
        return error_set(error, DTF_DATA_LOSS,
                         "not a safetensors file: it claims a header of %" PRIu64
                         " bytes, and the limit is %d",
                         length, SAFETENSORS_MAX_JSON_SIZE);
    *size = SAFETENSORS_PREFIX_SIZE + length;
    if (*size > file_size)
        return error_set(error, DTF_DATA_LOSS,
                         "truncated: the header needs %" PRIu64 " bytes, and the file has %" PRIu64
                         "; fetch the file again",
                         *size, file_size);
    return DTF_OK;
}

const char *safetensors_dtype_name(dtf_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (dtypes[i].dtype == dtype)
            return dtypes[i].name;
    return NULL;
}

static bool is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static dtf_code parse_dtype(const json_t *value, struct safetensors_entry *entry, dtf_error *error)
{
    const char *name = json_string_value(value);
    if (!name || strlen(name) != json_string_length(value))
        return error_set(error, DTF_DATA_LOSS, "\"dtype\" must be a type's name");
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (strcmp(name, dtypes[i].name) == 0) {
            entry->dtype = dtypes[i].dtype;
            return DTF_OK;
        }
    }
    return error_set(error, DTF_DATA_LOSS, "unknown dtype \"%.200s\"", name);
}

/* Sets the name, the rank and shape, and the size that they imply. */
static dtf_code parse_shape(const char *name, const json_t *value, struct safetensors_entry *entry,
                            dtf_error *error)
{
    if (!json_is_array(value) || json_array_size(value) > DTF_MAX_RANK)
        return error_set(error, DTF_DATA_LOSS, "\"shape\" must be a list of at most %d sizes", DTF_MAX_RANK);
    entry->rank = (uint32_t)json_array_size(value);
    entry->shape = malloc(entry->rank * sizeof *entry->shape + strlen(name) + 1);
    if (!entry->shape)
        return error_no_memory(error);
    entry->name = memcpy(entry->shape + entry->rank, name, strlen(name) + 1);
    uint64_t bits = dtf_dtype_bits(entry->dtype);
    for (uint32_t i = 0; i < entry->rank; i++) {
        const json_t *dimension = json_array_get(value, i);
        if (!is_count(dimension))
            return error_set(error, DTF_DATA_LOSS, "\"shape\" must hold whole numbers that are not negative");
        entry->shape[i] = json_integer_value(dimension);
        if (__builtin_mul_overflow(bits, (uint64_t)entry->shape[i], &bits))
            return error_set(error, DTF_DATA_LOSS, "the size of its shape overflows");
    }
    if (bits % 8)
        return error_set(error, DTF_DATA_LOSS, "its %" PRIu64 " bits are not a whole number of bytes", bits);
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
        return error_set(error, DTF_DATA_LOSS,
                         "\"data_offsets\" must be [begin, end], with 0 <= begin <= end");
    uint64_t size = (uint64_t)(json_integer_value(end) - json_integer_value(begin));
    if (size != entry->size)
        return error_set(error, DTF_DATA_LOSS,
                         "its dtype and shape need %" PRIu64 " bytes, but its offsets span %" PRIu64,
                         entry->size, size);
    entry->offset = header_size + (uint64_t)json_integer_value(begin);
    return DTF_OK;
}

static dtf_code parse_entry(const char *name, const json_t *value, uint64_t header_size,
                            struct safetensors_entry *entry, dtf_error *error)
{
    *entry = (struct safetensors_entry){0};
    dtf_code code = parse_dtype(json_object_get(value, "dtype"), entry, error);
    if (code == DTF_OK)
        code = parse_shape(name, json_object_get(value, "shape"), entry, error);
    if (code == DTF_OK)
        code = parse_offsets(json_object_get(value, "data_offsets"), header_size, entry, error);
    return code ? error_set(error, code, "tensor \"%.200s\": %s", name, error->message) : DTF_OK;
}

static dtf_code check_metadata(json_t *metadata, dtf_error *error)
{
    if (!json_is_null(metadata) && !json_is_object(metadata))
        return error_set(error, DTF_DATA_LOSS, SAFETENSORS_METADATA_KEY " must be an object");
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return error_set(error, DTF_DATA_LOSS, SAFETENSORS_METADATA_KEY " \"%.200s\" must be a string",
                             key);
    }
    return DTF_OK;
}

static dtf_code bad_json(const struct cursor *json, size_t further, const char *cause, dtf_error *error)
{
    return error_set(error, DTF_DATA_LOSS, "bad JSON at byte %zu of the header: %s",
                     (size_t)(json->at - json->start) + further, cause);
}

/* Passes white space, and then `mark` if that is next. */
static bool pass(struct cursor *json, char mark)
{
    while (json->at < json->end && *json->at && strchr(" \t\r\n", *json->at))
        json->at++;
    bool found = mark && json->at < json->end && *json->at == mark;
    json->at += found;
    return found;
}

static dtf_code read_value(struct cursor *json, size_t flags, json_t **value, dtf_error *error)
{
    json_error_t problem;
    *value = json_loadb(json->at, (size_t)(json->end - json->at),
                        flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &problem);
    if (!*value)
        return bad_json(json, (size_t)problem.position, problem.text, error);
    json->at += problem.position;
    return DTF_OK;
}

static dtf_code add_member(const char *name, json_t *value, uint64_t header_size, struct safetensors *tensors,
                           dtf_error *error)
{
    /* The array is full when the count is 0 or a power of two. */
    if ((tensors->count & (tensors->count - 1)) == 0) {
        void *entries = reallocarray(tensors->entries, 2 * tensors->count + 1, sizeof *tensors->entries);
        if (!entries)
            return error_no_memory(error);
        tensors->entries = entries;
    }
    return parse_entry(name, value, header_size, &tensors->entries[tensors->count++], error);
}

/* One member at a time, since the whole of a header would take Jansson a kilobyte for each tensor. */
static dtf_code parse_members(struct cursor *json, uint64_t header_size, struct safetensors *tensors,
                              dtf_error *error)
{
    dtf_code code;
    bool has_metadata = false;
    do {
        json_t *key = NULL, *value = NULL;
        code = read_value(json, 0, &key, error);
        if (code == DTF_OK && (!json_is_string(key) || !pass(json, ':')))
            code = bad_json(json, 0, "a name and ':' expected", error);
        if (code == DTF_OK)
            code = read_value(json, JSON_ALLOW_NUL, &value, error);
        if (code == DTF_OK && strcmp(json_string_value(key), SAFETENSORS_METADATA_KEY) == 0) {
            code = has_metadata ? bad_json(json, 0, "duplicate " SAFETENSORS_METADATA_KEY, error)
                                : check_metadata(value, error);
            has_metadata = true;
        } else if (code == DTF_OK) {
            code = add_member(json_string_value(key), value, header_size, tensors, error);
        }
        json_decref(key);
        json_decref(value);
    } while (code == DTF_OK && pass(json, ','));
    return code == DTF_OK && !pass(json, '}') ? bad_json(json, 0, "',' or '}' expected", error) : code;
}

static dtf_code parse_object(struct cursor *json, uint64_t header_size, struct safetensors *tensors,
                             dtf_error *error)
{
    if (!pass(json, '{'))
        return error_set(error, DTF_DATA_LOSS, "bad JSON: the header must be a JSON object");
    dtf_code code = pass(json, '}') ? DTF_OK : parse_members(json, header_size, tensors, error);
    pass(json, '\0');
    return code == DTF_OK && json->at < json->end ? bad_json(json, 0, "the end expected", error) : code;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct safetensors_entry *)left)->name,
                  ((const struct safetensors_entry *)right)->name);
}

static void sort(struct safetensors *tensors, int (*compare)(const void *, const void *))
{
    if (tensors->count > 0)
        qsort(tensors->entries, tensors->count, sizeof *tensors->entries, compare);
}

static dtf_code check_names(struct safetensors *tensors, dtf_error *error)
{
    sort(tensors, compare_names);
    for (size_t i = 1; i < tensors->count; i++)
        if (compare_names(&tensors->entries[i - 1], &tensors->entries[i]) == 0)
            return error_set(error, DTF_DATA_LOSS, "duplicate tensor \"%.200s\"", tensors->entries[i].name);
    return DTF_OK;
}

static int compare_places(const void *left, const void *right)
{
    const struct safetensors_entry *a = left;
    const struct safetensors_entry *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return strcmp(a->name, b->name);
}

static dtf_code check_tiling(struct safetensors *tensors, uint64_t header_size, uint64_t file_size,
                             dtf_error *error)
{
    sort(tensors, compare_places);
    uint64_t end = header_size;
    const char *previous = "";
    for (size_t i = 0; i < tensors->count; i++) {
        const struct safetensors_entry *entry = &tensors->entries[i];
        if (entry->offset < end)
            return error_set(error, DTF_DATA_LOSS, "tensor \"%.200s\" overlaps \"%.200s\"", entry->name,
                             previous);
        if (entry->offset > end)
            return error_set(error, DTF_DATA_LOSS,
                             "a hole of %" PRIu64 " bytes lies before tensor \"%.200s\"", entry->offset - end,
                             entry->name);
        end += entry->size;
        previous = entry->name;
    }
    if (end > file_size)
        return error_set(error, DTF_DATA_LOSS,
                         "truncated: the tensors need %" PRIu64 " bytes, and the file has %" PRIu64
                         "; fetch the file again",
                         end, file_size);
    if (end < file_size)
        return error_set(error, DTF_DATA_LOSS, "%" PRIu64 " bytes at the end belong to no tensor",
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
        return error_set(error, DTF_DATA_LOSS, "the header has %" PRIu64 " bytes, but claims %" PRIu64,
                         header_size, claimed);

    const char *text = (const char *)header + SAFETENSORS_PREFIX_SIZE;
    struct cursor json = {text, text, (const char *)header + header_size};
    if ((code = parse_object(&json, header_size, tensors, error)) != DTF_OK ||
        (code = check_tiling(tensors, header_size, file_size, error)) != DTF_OK ||
        (code = check_names(tensors, error)) != DTF_OK)
        safetensors_free(tensors);
    return code;
}

const struct safetensors_entry *safetensors_find(const struct safetensors *tensors, const char *name)
{
    if (tensors->count == 0)
        return NULL;
    return bsearch(&(struct safetensors_entry){.name = name}, tensors->entries, tensors->count,
                   sizeof *tensors->entries, compare_names);
}

void safetensors_free(struct safetensors *tensors)
{
    for (size_t i = 0; i < tensors->count; i++)
        free(tensors->entries[i].shape);
    free(tensors->entries);
    *tensors = (struct safetensors){0};
}
