/* A safetensors header. The input is the size of the file's data in decimal, and then the header's JSON. */
#include "control/checkpoint/safetensors.h"
#include "tests/fuzz/fuzz.h"

#include <ctype.h>
#include <endian.h>

static void check_prefix(const uint8_t *data, size_t size)
{
    uint64_t header_size;
    dtf_error error;
    if (safetensors_header_size(data, size, &header_size, &error) == DTF_OK)
        require(header_size >= SAFETENSORS_PREFIX_SIZE && header_size <= size);
}

static void check_header(const uint8_t *header, uint64_t header_size, uint64_t file_size)
{
    struct safetensors tensors;
    dtf_error error;
    if (safetensors_parse(header, header_size, file_size, &tensors, &error) != DTF_OK)
        return;
    uint64_t end = header_size; /* If the tensors were end to end. */
    for (size_t index = 0; index < tensors.count; index++) {
        const struct safetensors_entry *entry = &tensors.entries[index];
        require(entry->offset >= header_size && entry->offset <= file_size &&
                entry->size <= file_size - entry->offset && entry->rank <= DTF_MAX_RANK);
        require(safetensors_find(&tensors, entry->name) == entry);
        end += entry->size;
        for (uint32_t i = 0; i < entry->rank; i++)
            require(entry->shape[i] > 0 || (entry->shape[i] == 0 && entry->size == 0));
    }
    require(end == file_size);
    safetensors_free(&tensors);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_prefix(data, size);
    uint64_t data_size = 0;
    for (; size > 0 && isdigit(*data); data++, size--)
        data_size = 10 * data_size + (uint64_t)(*data - '0');
    uint64_t prefix = htole64(size);
    uint8_t *header = fuzz_alloc(sizeof prefix + size);
    memcpy(header, &prefix, sizeof prefix);
    memcpy(header + sizeof prefix, data, size);
    check_header(header, sizeof prefix + size, sizeof prefix + size + data_size % (UINT64_MAX / 2));
    free(header);
    return 0;
}
