/* A checkpoint as serve and pull both see it: files, the tensors in them, and the names that each is
 * published under. */
#ifndef DTF_CLI_CHECKPOINT_H
#define DTF_CLI_CHECKPOINT_H

#include "safetensors.h"
#include "units.h"

#define CHECKPOINT_RESERVED_PREFIX "__dtf__/"
#define CHECKPOINT_INSTANCE_DIGITS 16
#define CHECKPOINT_MAX_FILES 4096
#define CHECKPOINT_MAX_DEPTH 8   /* The parts of a path. */
#define CHECKPOINT_MAX_PATH 1024 /* With its NUL. */
#define CHECKPOINT_MAX_COMPANION_SIZE (64 * MEBIBYTE)
#define CHECKPOINT_MAX_HEADERS_SIZE (256 * MEBIBYTE) /* All files together. */
#define CHECKPOINT_MAX_FILE_SIZE (UINT64_C(1) << 50)
#define CHECKPOINT_RESERVED_NAME_SIZE 72
#define CHECKPOINT_NUMBERED_NAME_SIZE (CHECKPOINT_RESERVED_NAME_SIZE + 24)

struct checkpoint_file {
    char *path; /* Within the folder. */
    uint64_t size;
    uint64_t header_size; /* 0 for a companion: a file without tensors, such as config.json. */
    struct safetensors tensors;
    /* The name of the file's head: the bytes that belong to no tensor. That is all of a companion. */
    char head_name[CHECKPOINT_RESERVED_NAME_SIZE];
};

/* Starts zeroed. */
struct checkpoint {
    bool is_folder;
    bool resumable; /* Each tensor is published under its numbered name too. */
    /* Stands for these bytes: a server with others has another. It is part of each head's name. */
    char instance[CHECKPOINT_INSTANCE_DIGITS + 1];
    size_t file_count;
    struct checkpoint_file *files;
};

struct checkpoint_totals {
    uint64_t tensors;
    uint64_t tensor_bytes;
    uint64_t header_bytes;
    uint64_t file_bytes;
};

/* Appends a file, unless it is beyond a bound or its path is unsafe: absolute, hidden, or leading out of the
 * folder. */
dtf_code checkpoint_add_file(struct checkpoint *checkpoint, const char *path, uint64_t size,
                             uint64_t header_size, dtf_error *error);

/* Renames the heads of the files so far. Call it before checkpoint_resolve_names. */
void checkpoint_set_instance(struct checkpoint *checkpoint, uint64_t instance);

/* Gives a reserved name to each tensor that can't be published under its own, because that is empty, too
 * long, reserved, or taken in an earlier file. Both ends work out the same names. */
dtf_code checkpoint_resolve_names(struct checkpoint *checkpoint, dtf_error *error);

/* The reserved name of a file's tensor. It holds the instance, so only these bytes ever answer to it. */
void checkpoint_numbered_name(const struct checkpoint_file *file, size_t tensor,
                              char name[CHECKPOINT_NUMBERED_NAME_SIZE]);

uint64_t checkpoint_head_size(const struct checkpoint_file *file);

struct checkpoint_totals checkpoint_totals(const struct checkpoint *checkpoint);

void checkpoint_free(struct checkpoint *checkpoint);

#endif
