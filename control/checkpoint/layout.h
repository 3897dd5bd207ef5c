/* The files and folders that a version becomes. Its manifest is not trusted. */
#ifndef DTF_CONTROL_CHECKPOINT_LAYOUT_H
#define DTF_CONTROL_CHECKPOINT_LAYOUT_H

#include "control/checkpoint/left_out.h"
#include "control/checkpoint/tree.h"
#include "host/model/manifest.h"

enum target_action {
    TARGET_TRANSFER,
    TARGET_KEEP, /* The destination's file is right. */
    TARGET_COPY  /* So are its bytes, but it is a link, or shares its inode, and so can't be kept. */
};

struct target {
    const char *path;
    /* Its stored items. One, unless it is a file that is made of tensors. */
    const struct manifest_item *items;
    size_t item_count;
    uint64_t size;
    int64_t mtime_ns;
    mode_t mode;
    size_t parent;
    bool is_folder, has_mtime;
    bool left_out; /* By either end, or because a folder above it is. */
    enum target_action action;
    bool is_staged;
};

/* Starts zeroed. It points into the manifest. */
struct layout {
    /* In the order of a tree. A single file is the only target. */
    struct target *targets;
    size_t count;
    /* For a file that is made of tensors: its header, and where each item goes. */
    char *header;
    size_t header_size;
    uint64_t *offsets;
};

/* Adds the publisher's patterns to the rules. The caller frees the layout even after a failure. */
dtf_code layout_make(const struct manifest *manifest, struct left_out *rules, struct layout *layout,
                     dtf_error *error);

/* In a folder. NULL if there is none. */
struct target *layout_find(const struct layout *layout, const char *path);

/* Where a stored item of the target begins in its file. */
static inline uint64_t layout_offset(const struct layout *layout, const struct target *target,
                                     const struct manifest_item *item)
{
    return layout->offsets ? layout->offsets[item - target->items] : 0;
}

static inline bool target_is_file(const struct target *target)
{
    return !target->left_out && !target->is_folder;
}

void layout_free(struct layout *layout);

#endif
