/* A model's manifest, as far as the paths that a pull would write. */
#include "control/checkpoint/layout.h"
#include "tests/fuzz/fuzz.h"

static void check_paths(const struct layout *layout)
{
    for (size_t i = 1; i < layout->count; i++) {
        const struct target *target = &layout->targets[i];
        const char *path = target->path;
        require(path[0] != '/' && strncmp(path, "../", 3) != 0 && !strstr(path, "/../") &&
                !strstr(path, "//"));
        require(target->left_out || !left_out_hides(&(struct left_out){0}, path));
        require(target->parent < i && layout_find(layout, path) == target);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct manifest manifest = {.bytes = fuzz_alloc(size + 1), .size = size};
    memcpy(manifest.bytes, data, size);
    struct left_out rules = {0};
    struct layout layout = {0};
    if (manifest_index(&manifest, NULL) == DTF_OK && manifest_sort_names(&manifest, NULL) == DTF_OK) {
        for (const struct manifest_item *item = manifest.items; item < manifest.items + manifest.count;
             item++) {
            require(!manifest_is_tensor(item) ||
                    manifest_find(&manifest, (dtf_bytes){item->name, strlen(item->name)}));
            require(!manifest_is_tensor(item) || item->start + item->size <= manifest.stored_bytes);
        }
        if (layout_make(&manifest, &rules, &layout, NULL) == DTF_OK)
            check_paths(&layout);
    }
    layout_free(&layout);
    left_out_free(&rules);
    manifest_free(&manifest);
    return 0;
}
