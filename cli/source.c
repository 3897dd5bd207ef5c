#include "source.h"

#include "base/read_at.h"
#include "listing.h"
#include "manifest.h"
#include "message.h"
#include "shard_index.h"

#include <dtf/transfer.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* A lone file's name means nothing to the puller, which chooses its own. */
#define LONE_FILE_PATH "model.safetensors"

/* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK)

/* Each takes two of the node's publications. */
#define MAX_RESUMABLE_TENSORS (1U << 20)

struct open_file {
    int fd;             /* -1 once the node has its own. */
    struct stat status; /* From before the header was read. */
};

struct source {
    const char *path;
    struct checkpoint checkpoint;
    char *manifest;
    size_t open_count;
    struct open_file files[CHECKPOINT_MAX_FILES]; /* In the checkpoint's order. */
};

/* Gives the file's first `size` bytes, which the caller frees even on failure. */
static dtf_code read_start(int fd, uint64_t size, char **bytes, dtf_error *error)
{
    *bytes = malloc(size + 1);
    if (!*bytes)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    if (read_at(fd, 0, *bytes, size) == size)
        return DTF_OK;
    if (errno == 0)
        return FAIL(error, DTF_DATA_LOSS, "truncated while it was being read");
    return FAIL(error, DTF_DATA_LOSS, "read: %m");
}

static dtf_code add_safetensors(struct checkpoint *checkpoint, int fd, const char *path, uint64_t size,
                                dtf_error *error)
{
    char *prefix = NULL;
    char *header = NULL;
    uint64_t header_size = 0;
    dtf_code code =
        read_start(fd, size < SAFETENSORS_PREFIX_SIZE ? 0 : SAFETENSORS_PREFIX_SIZE, &prefix, error);
    if (code == DTF_OK)
        code = safetensors_header_size(prefix, size, &header_size, error);
    if (code == DTF_OK)
        code = checkpoint_add_file(checkpoint, path, size, header_size, error);
    if (code == DTF_OK)
        code = read_start(fd, header_size, &header, error);
    if (code == DTF_OK)
        code = safetensors_parse(header, header_size, size,
                                 &checkpoint->files[checkpoint->file_count - 1].tensors, error);
    free(header);
    free(prefix);
    return code;
}

/* Opens `name` in `folder`, and adds it to the checkpoint as `path`. */
static dtf_code add_file(struct source *source, int folder, const char *name, const char *path,
                         dtf_error *error)
{
    struct open_file *file = &source->files[source->open_count];
    file->fd = openat(folder, name, OPEN_FLAGS);
    if (file->fd < 0)
        return FAIL(error, DTF_NOT_FOUND, "%m%s", errno == EMFILE ? "; raise `ulimit -n`" : "");
    source->open_count++;
    if (fstat(file->fd, &file->status) < 0 || !S_ISREG(file->status.st_mode))
        return FAIL(error, DTF_FAILED_PRECONDITION, "not a regular file");
    uint64_t size = (uint64_t)file->status.st_size;
    if (listing_is_safetensors(path))
        return add_safetensors(&source->checkpoint, file->fd, path, size, error);
    return checkpoint_add_file(&source->checkpoint, path, size, 0, error);
}

static dtf_code check_indexes(const struct source *source, dtf_error *error)
{
    for (size_t i = 0; i < source->checkpoint.file_count; i++) {
        const struct checkpoint_file *file = &source->checkpoint.files[i];
        if (!listing_is_index(file->path))
            continue;
        char *text;
        dtf_code code = read_start(source->files[i].fd, file->size, &text, error);
        if (code == DTF_OK)
            code = shard_index_check(text, file->size, file->path, &source->checkpoint, error);
        free(text);
        if (code)
            return FAIL(error, code, "%s: %s", file->path, error->message);
    }
    return DTF_OK;
}

static dtf_code add_folder(struct source *source, int folder, dtf_error *error)
{
    source->checkpoint.is_folder = true;
    struct listing listing;
    dtf_code code = listing_read(folder, &listing, error);
    for (size_t i = 0; code == DTF_OK && i < listing.count; i++) {
        code = add_file(source, folder, listing.paths[i], listing.paths[i], error);
        if (code)
            message_format(error, code, "%s: %s", listing.paths[i], error->message);
    }
    listing_free(&listing);
    if (code == DTF_OK)
        code = check_indexes(source, error);
    if (code == DTF_OK && checkpoint_totals(&source->checkpoint).header_bytes == 0)
        return FAIL(error, DTF_NOT_FOUND, "the folder holds no .safetensors file");
    return code;
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    for (int round = 0; round < 2; round++, word = 0) {
        hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash;
}

/* A server that restarts on the same, untouched files gets the same instance, and so its pullers carry on. */
static dtf_code choose_instance(struct source *source, dtf_error *error)
{
    uint64_t hash = 0;
    bool proves_sameness = true;
    for (size_t i = 0; i < source->open_count; i++) {
        const struct stat *status = &source->files[i].status;
        const uint64_t marks[] = {status->st_dev,
                                  status->st_ino,
                                  (uint64_t)status->st_size,
                                  (uint64_t)status->st_mtim.tv_sec,
                                  (uint64_t)status->st_mtim.tv_nsec,
                                  (uint64_t)status->st_ctim.tv_sec,
                                  (uint64_t)status->st_ctim.tv_nsec};
        for (size_t mark = 0; mark < sizeof marks / sizeof *marks; mark++)
            hash = mix(hash, marks[mark]);
        for (const char *letter = source->checkpoint.files[i].path; *letter; letter++)
            hash = mix(hash, (unsigned char)*letter);
        /* Whole seconds come from a coarse clock, or from an image whose times were made up. */
        proves_sameness &= status->st_ctim.tv_nsec != 0;
    }
    if (!proves_sameness && getrandom(&hash, sizeof hash, 0) != sizeof hash)
        return FAIL(error, DTF_INTERNAL, "getrandom: %m");
    checkpoint_set_instance(&source->checkpoint, hash);
    source->checkpoint.resumable = checkpoint_totals(&source->checkpoint).tensors <= MAX_RESUMABLE_TENSORS;
    return DTF_OK;
}

static dtf_code load(struct source *source, dtf_error *error)
{
    dtf_code code;
    int folder = open(source->path, OPEN_FLAGS | O_DIRECTORY);
    if (folder >= 0) {
        code = add_folder(source, folder, error);
        close(folder);
    } else if (listing_is_index(source->path)) {
        code = FAIL(error, DTF_FAILED_PRECONDITION, "this is a checkpoint's index; publish its folder");
    } else {
        code = add_file(source, AT_FDCWD, source->path, LONE_FILE_PATH, error);
    }
    if (code == DTF_OK)
        code = choose_instance(source, error);
    if (code == DTF_OK)
        code = checkpoint_resolve_names(&source->checkpoint, error);
    return code ? code : manifest_encode(&source->checkpoint, &source->manifest, error);
}

dtf_code source_open(const char *path, struct source **source, dtf_error *error)
{
    *source = calloc(1, sizeof **source);
    if (!*source)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "publish %s: out of memory", path);
    (*source)->path = path;
    dtf_code code = load(*source, error);
    if (code == DTF_OK)
        return DTF_OK;
    source_close(*source);
    *source = NULL;
    return FAIL(error, code, "publish %s: %s", path, error->message);
}

static dtf_tensor tensor_of_bytes(const int64_t *size, void *data)
{
    return (dtf_tensor){.struct_size = sizeof(dtf_tensor),
                        .dtype = DTF_UINT8,
                        .rank = 1,
                        .shape = size,
                        .data = data,
                        .size = (size_t)*size};
}

static dtf_code publish_contents(dtf_node *node, const struct checkpoint_file *file, bool resumable,
                                 dtf_file *handle, dtf_error *error)
{
    int64_t head_size = (int64_t)checkpoint_head_size(file);
    dtf_tensor head = tensor_of_bytes(&head_size, NULL);
    dtf_code code = dtf_publish_file(node, file->head_name, &head, handle, 0, error);
    for (size_t i = 0; code == DTF_OK && i < file->tensors.count; i++) {
        const struct safetensors_entry *entry = &file->tensors.entries[i];
        dtf_tensor tensor = {.struct_size = sizeof tensor,
                             .dtype = entry->dtype,
                             .rank = entry->rank,
                             .shape = entry->shape,
                             .size = entry->size};
        code = dtf_publish_file(node, entry->name, &tensor, handle, entry->offset, error);
        char numbered[CHECKPOINT_NUMBERED_NAME_SIZE];
        checkpoint_numbered_name(file, i, numbered);
        if (code == DTF_OK && resumable && strcmp(numbered, entry->name) != 0)
            code = dtf_publish_file(node, numbered, &tensor, handle, entry->offset, error);
    }
    return code;
}

static bool is_unchanged(const struct open_file *file)
{
    struct stat now;
    return fstat(file->fd, &now) == 0 && now.st_size == file->status.st_size &&
           now.st_mtim.tv_sec == file->status.st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == file->status.st_mtim.tv_nsec &&
           now.st_ctim.tv_sec == file->status.st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == file->status.st_ctim.tv_nsec;
}

static dtf_code publish_file(struct source *source, size_t index, dtf_node *node, dtf_error *error)
{
    const struct checkpoint_file *file = &source->checkpoint.files[index];
    struct open_file *opened = &source->files[index];
    if (file->size == 0)
        return DTF_OK;
    const char *name = source->checkpoint.is_folder ? file->path : source->path;
    dtf_file *handle;
    dtf_code code = dtf_file_open(node, opened->fd, name, &handle, error);
    if (code)
        return code;
    /* The node watches for changes from here on. This covers the time since the header was read. */
    if (is_unchanged(opened))
        code = publish_contents(node, file, source->checkpoint.resumable, handle, error);
    else
        code = FAIL(error, DTF_DATA_LOSS, "publish %s: it is being written; wait until it is complete", name);
    dtf_file_close(handle);
    close(opened->fd);
    opened->fd = -1;
    return code;
}

dtf_code source_publish(struct source *source, dtf_node *node, dtf_error *error)
{
    for (size_t i = 0; i < source->checkpoint.file_count; i++) {
        dtf_code code = publish_file(source, i, node, error);
        if (code)
            return code;
    }
    int64_t size = (int64_t)strlen(source->manifest);
    dtf_tensor manifest = tensor_of_bytes(&size, source->manifest);
    return dtf_publish(node, MANIFEST_NAME, &manifest, error);
}

const struct checkpoint *source_checkpoint(const struct source *source)
{
    return &source->checkpoint;
}

void source_close(struct source *source)
{
    if (!source)
        return;
    for (size_t i = 0; i < source->open_count; i++) {
        if (source->files[i].fd >= 0)
            close(source->files[i].fd);
    }
    checkpoint_free(&source->checkpoint);
    free(source->manifest);
    free(source);
}
