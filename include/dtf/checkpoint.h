/* Checkpoints: files and folders as models, and exact copies of them. These calls are `dtf serve` and
 * `dtf pull`, so docs/cli.md has their rules. */
#ifndef DTF_CHECKPOINT_H
#define DTF_CHECKPOINT_H

#include <dtf/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dtf_checkpoint_info {
    uint32_t struct_size;
    uint64_t version;
    uint64_t files, file_bytes;
    uint64_t tensors, tensor_bytes;
    /* Of a pull, so far. */
    uint64_t transferred_bytes; /* Of the files' contents. */
    uint64_t done_bytes;        /* Those, and what the destination has already. */
    double seconds;             /* From the manifest's arrival until the last byte was written and checked. */
    uint64_t relayed_bytes;     /* Those of `transferred_bytes` that came from other readers. */
} dtf_checkpoint_info;

typedef enum dtf_path_fate {
    DTF_PATH_LEFT_OUT = 1,
    DTF_PATH_EXTRA = 2,  /* Only the destination has it, so the pull fails. */
    DTF_PATH_DELETED = 3 /* Only the destination has it, and it goes if the pull succeeds. */
} dtf_path_fate;

/* `path` is within the folder. */
typedef void (*dtf_path_fn)(void *context, dtf_path_fate fate, const char *path);

typedef struct dtf_checkpoint_publish_args {
    uint32_t struct_size;
    const char *model; /* As for dtf_model_publish. */
    const char *path;  /* Any file or folder. */
    bool follow_links; /* Even those that lead out of the folder. */
    const char *const *excludes;
    size_t exclude_count;
    /* For each version, these get what it leaves out, and then the version. They run within the call for the
     * first, and later on a thread of the node's, where they may block. Either may be NULL. */
    dtf_path_fn on_path;
    void (*on_version)(void *context, const dtf_checkpoint_info *info);
    void *context;
} dtf_checkpoint_publish_args;

/* Publishes the path until the node stops. Each new reader gets what it holds then. Blocks while the files
 * are listed and checked, but not while they are hashed. Works before the node is started. */
DTF_EXPORT dtf_code dtf_checkpoint_publish(dtf_node *node, const dtf_checkpoint_publish_args *args,
                                           dtf_error *error);

/* What becomes of the destination's files that the source lacks. */
typedef enum dtf_extras {
    DTF_EXTRAS_REFUSE = 0,
    DTF_EXTRAS_DELETE = 1,
    DTF_EXTRAS_KEEP = 2
} dtf_extras;

typedef struct dtf_checkpoint_pull_args {
    uint32_t struct_size;
    const dtf_model_open_args *source; /* Tensors in memory become one safetensors file. */
    const char *path;
    dtf_extras extras;
    const char *const *excludes;
    size_t exclude_count;
    bool by_recv_tensor; /* Have the node allocate each piece, instead of receiving into a ring. */
    /* These run on the calling thread. Either may be NULL. */
    dtf_path_fn on_path;
    void (*on_progress)(void *context, const dtf_checkpoint_info *info);
    void *context;
} dtf_checkpoint_pull_args;

/* Makes the path a copy of one version, or leaves it as it was. Blocks. Set `struct_size` in `info`, which
 * may be NULL. */
DTF_EXPORT dtf_code dtf_checkpoint_pull(dtf_node *node, const dtf_checkpoint_pull_args *args,
                                        dtf_checkpoint_info *info, dtf_error *error);

#ifdef __cplusplus
}
#endif

#endif
