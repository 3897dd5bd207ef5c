#include "control/checkpoint/source.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/read_at.h"
#include "control/checkpoint/shard_index.h"
#include "control/transfer/tensor.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define MAX_INDEX_SIZE (256 * MIB)
#define MAX_OPEN_FILES 16384 /* Of one version. */
/* The parts of the descriptor limit that one version, and all of the process's, may keep open. */
#define VERSION_SHARE_DIVISOR 8
#define PROCESS_SHARE_DIVISOR 2
#define MAX_PINNED_FILES 1024
#define LEAST_PINNED_SIZE (64 * KIB)

struct source_file {
    uint32_t item, entry; /* Its indexes in the manifest and in the listing. */
    dtf_file *open;       /* Or NULL. */
};

struct source_files {
    atomic_uint references;
    struct memory *memory;
    struct listing listing;
    struct source_file *files; /* By item. */
    size_t count;
    char *name; /* Of a single file, for messages. */
};

static atomic_size_t open_in_process;

static const char *name_of(const struct source_files *source, const struct tree_entry *entry)
{
    return source->name ? source->name : entry->path;
}

static dtf_code changed(const struct source_files *source, const struct tree_entry *entry, dtf_error *error)
{
    return error_set(error, DTF_DATA_LOSS,
                     "%.400s was changed after this version was listed; try again once it is complete",
                     name_of(source, entry));
}

static dtf_code check_file(const struct source_files *source, const struct tree_entry *entry, int fd,
                           unsigned access, dtf_error *error)
{
    struct stat now;
    bool is_same =
        fstat(fd, &now) == 0 && (access & VERSION_UNHASHED ? listing_file_is_untouched(&entry->status, &now)
                                                           : status_same_contents(&entry->status, &now));
    return is_same ? DTF_OK : changed(source, entry, error);
}

/* The check of its identity also keeps a link that has appeared meanwhile from being followed. */
static dtf_code open_entry(const struct source_files *source, const struct tree_entry *entry, unsigned access,
                           int *fd, dtf_error *error)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    *fd = openat(source->listing.root, entry->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (*fd < 0 && errno == ENOENT)
        return changed(source, entry, error);
    if (*fd < 0)
        return error_set(error, DTF_FAILED_PRECONDITION, "open %.400s: %m%s", name_of(source, entry),
                         errno == EMFILE ? "; raise `ulimit -n`" : "");
    dtf_code code = check_file(source, entry, *fd, access, error);
    if (code != DTF_OK)
        close(*fd);
    return code;
}

static int compare_items(const void *left, const void *right)
{
    const struct source_file *a = left, *b = right;
    return (a->item > b->item) - (a->item < b->item);
}

static dtf_code open_file(void *context, size_t index, unsigned access, struct version_bytes *bytes,
                          dtf_error *error)
{
    const struct source_files *source = context;
    const struct source_file *file = bsearch(&(struct source_file){.item = (uint32_t)index}, source->files,
                                             source->count, sizeof *source->files, compare_items);
    const struct tree_entry *entry = &source->listing.tree.entries[file->entry];
    uint64_t size = (uint64_t)entry->status.st_size;
    if (!(access & VERSION_MAY_BLOCK) && (!file->open || file_check_may_block(file->open)))
        return DTF_UNAVAILABLE;
    if (file->open) {
        if (file_slice(file->open, source->memory, 0, size, &bytes->buffer, error) != DTF_OK)
            return changed(source, entry, error);
        return check_file(source, entry, bytes->buffer.fd, access, error);
    }
    bytes->buffer = (dtf_buffer){
        .struct_size = sizeof(dtf_buffer), .kind = DTF_MEMORY_FILE, .access = DTF_ACCESS_SEND, .size = size};
    dtf_code code = open_entry(source, entry, access, &bytes->buffer.fd, error);
    bytes->owns_descriptor = code == DTF_OK;
    return code;
}

/* Gives the file's first `size` bytes, which the caller frees even after a failure. */
static dtf_code read_start(int fd, uint64_t size, char **bytes, dtf_error *error)
{
    if (!(*bytes = malloc((size_t)size + 1)))
        return error_no_memory(error);
    if (read_at(fd, 0, *bytes, (size_t)size) == size)
        return DTF_OK;
    return errno == 0 ? error_set(error, DTF_DATA_LOSS, "truncated while it was being read")
                      : error_set(error, DTF_DATA_LOSS, "read: %m");
}

static dtf_code read_tensors(int fd, uint64_t size, bool only_if_likely, struct safetensors *tensors,
                             dtf_error *error)
{
    char *prefix = NULL, *header = NULL;
    uint64_t header_size = 0;
    dtf_code code = read_start(fd, MIN(size, SAFETENSORS_PREFIX_SIZE + 1), &prefix, error);
    if (code == DTF_OK && only_if_likely &&
        (size <= SAFETENSORS_PREFIX_SIZE || prefix[SAFETENSORS_PREFIX_SIZE] != '{'))
        code = DTF_DATA_LOSS;
    if (code == DTF_OK && (code = safetensors_header_size(prefix, size, &header_size, error)) == DTF_OK &&
        (code = read_start(fd, header_size, &header, error)) == DTF_OK)
        code = safetensors_parse(header, header_size, size, tensors, error);
    free(header);
    free(prefix);
    return only_if_likely && code == DTF_DATA_LOSS ? DTF_OK : code;
}

static dtf_code check_index(const struct tree *tree, const struct tree_entry *entry, int fd,
                            const struct safetensors *tensors, dtf_error *error)
{
    if ((uint64_t)entry->status.st_size > MAX_INDEX_SIZE)
        return error_set(error, DTF_OUT_OF_RANGE, "an index can't be larger than %zu MiB",
                         MAX_INDEX_SIZE / MIB);
    char *text;
    dtf_code code = read_start(fd, (uint64_t)entry->status.st_size, &text, error);
    if (code == DTF_OK)
        code = shard_index_check(text, (size_t)entry->status.st_size, entry->path, tree, tensors, error);
    free(text);
    return code;
}

/* Opens either the indexes, or all other files, so that one which can't be read is found now. A single file
 * offers its tensors whatever it is called, since a cache names it for its hash. */
static dtf_code inspect(const struct source_files *source, bool indexes, struct safetensors *tensors,
                        dtf_error *error)
{
    const struct tree *tree = &source->listing.tree;
    for (size_t i = 0; i < tree->count; i++) {
        const struct tree_entry *entry = &tree->entries[i];
        const char *name = name_of(source, entry);
        if (entry->left_out || !S_ISREG(entry->status.st_mode) || shard_index_is_named(name) != indexes)
            continue;
        if (indexes && source->name)
            return error_set(error, DTF_FAILED_PRECONDITION,
                             "this is a checkpoint's index; publish its folder");
        int fd;
        dtf_code code = open_entry(source, entry, 0, &fd, error);
        if (code != DTF_OK)
            return code;
        bool is_named = path_has_suffix(name, ".safetensors") && !path_is_attributes(name);
        if (indexes)
            code = check_index(tree, entry, fd, tensors, error);
        else if (is_named || source->name)
            code = read_tensors(fd, (uint64_t)entry->status.st_size, !is_named, &tensors[i], error);
        close(fd);
        if (code != DTF_OK && !source->name)
            error_prefix(error, "%.400s", name);
        if (code != DTF_OK)
            return code;
    }
    return DTF_OK;
}

static void add_tensors(struct manifest *manifest, const struct safetensors *tensors)
{
    for (size_t i = 0; i < tensors->count; i++) {
        const struct safetensors_entry *entry = &tensors->entries[i];
        dtf_tensor tensor = {.dtype = entry->dtype, .rank = entry->rank, .shape = entry->shape};
        uint8_t metadata[TENSOR_METADATA_MAX_SIZE];
        manifest_add(manifest, &(struct manifest_item){.kind = MANIFEST_FILE_TENSOR,
                                                       .name = entry->name,
                                                       .metadata = tensor_describe(&tensor, metadata),
                                                       .size = entry->size,
                                                       .offset = (int64_t)entry->offset});
    }
}

static void write_manifest(struct source_files *source, const struct left_out *rules,
                           struct safetensors *tensors, struct manifest *manifest)
{
    const struct tree *tree = &source->listing.tree;
    size_t items = 0;
    for (size_t i = 0; i < tree->count; i++) {
        const struct tree_entry *entry = &tree->entries[i];
        struct manifest_item item = {.kind = MANIFEST_LEFT_OUT,
                                     .name = source->name ? path_last_name(source->name) : entry->path};
        if (!entry->left_out) {
            item.kind = S_ISDIR(entry->status.st_mode) ? MANIFEST_FOLDER : MANIFEST_FILE;
            item.mode = entry->status.st_mode & ACCESSPERMS;
            item.mtime_ns = time_in_ns(entry->status.st_mtim);
        }
        if (item.kind == MANIFEST_FILE && (item.size = (uint64_t)entry->status.st_size) > 0)
            source->files[source->count++] =
                (struct source_file){.item = (uint32_t)items, .entry = (uint32_t)i};
        manifest_add(manifest, &item);
        add_tensors(manifest, &tensors[i]);
        items += 1 + tensors[i].count;
        safetensors_free(&tensors[i]);
    }
    for (size_t i = 0; i < rules->pattern_count && !source->name; i++)
        manifest_add(manifest, &(struct manifest_item){.kind = MANIFEST_EXCLUDE, .name = rules->patterns[i]});
}

static int compare_sizes(const void *left, const void *right, void *context)
{
    const struct tree_entry *entries = context;
    off_t a = entries[((const struct source_file *)left)->entry].status.st_size;
    off_t b = entries[((const struct source_file *)right)->entry].status.st_size;
    return (a < b) - (a > b);
}

/* A file that fails here is opened for each read instead. */
static void keep_largest_open(struct source_files *source, enum file_pinning pinning)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    size_t count = (size_t)MIN(MIN(source->count, MAX_OPEN_FILES), limit.rlim_cur / VERSION_SHARE_DIVISOR);
    qsort_r(source->files, source->count, sizeof *source->files, compare_sizes, source->listing.tree.entries);
    for (size_t i = 0; i < count && open_in_process < limit.rlim_cur / PROCESS_SHARE_DIVISOR; i++) {
        struct source_file *file = &source->files[i];
        const struct tree_entry *entry = &source->listing.tree.entries[file->entry];
        bool is_worth_pinning = i < MAX_PINNED_FILES && (uint64_t)entry->status.st_size >= LEAST_PINNED_SIZE;
        int fd;
        if (open_entry(source, entry, 0, &fd, NULL) != DTF_OK)
            continue;
        open_in_process +=
            file_open(source->memory, fd, name_of(source, entry), is_worth_pinning ? pinning : FILE_PIN_NEVER,
                      &file->open, NULL) == DTF_OK;
        close(fd);
    }
    qsort(source->files, source->count, sizeof *source->files, compare_items);
}

static void release(void *source)
{
    source_release(source);
}

static dtf_code make_version(const struct source_setup *setup, struct source_files *source,
                             struct version **version, dtf_error *error)
{
    const struct tree *tree = &source->listing.tree;
    struct safetensors *tensors = calloc(tree->count, sizeof *tensors);
    source->files = calloc(tree->count, sizeof *source->files);
    bool is_single = !S_ISDIR(tree->entries[0].status.st_mode);
    dtf_code code;
    if (!tensors || !source->files || (is_single && !(source->name = strdup(setup->path)))) {
        code = error_no_memory(error);
    } else if ((code = inspect(source, false, tensors, error)) == DTF_OK &&
               (code = inspect(source, true, tensors, error)) == DTF_OK) {
        struct manifest manifest = {0};
        write_manifest(source, setup->rules, tensors, &manifest);
        struct version_store store = {.open_file = open_file, .release = release, .context = source};
        code = version_create(&manifest, setup->number, &store, version, error);
    }
    for (size_t i = 0; tensors && i < tree->count; i++)
        safetensors_free(&tensors[i]);
    free(tensors);
    return code;
}

dtf_code source_create(const struct source_setup *setup, struct listing *listing,
                       struct source_files **created, struct version **version, dtf_error *error)
{
    struct source_files *source = malloc(sizeof *source);
    if (!source) {
        listing_free(listing);
        return error_no_memory(error);
    }
    *source = (struct source_files){.references = 1, .memory = setup->memory, .listing = *listing};
    *listing = (struct listing){.root = -1};
    dtf_code code = make_version(setup, source, version, error);
    if (code != DTF_OK) {
        source_release(source);
        return code;
    }
    keep_largest_open(source, setup->pinning);
    source->references++;
    *created = source;
    return DTF_OK;
}

const struct listing *source_listing(const struct source_files *source)
{
    return &source->listing;
}

void source_release(struct source_files *source)
{
    if (!source || atomic_fetch_sub(&source->references, 1) > 1)
        return;
    for (size_t i = 0; i < source->count; i++) {
        open_in_process -= source->files[i].open != NULL;
        dtf_file_close(source->files[i].open);
    }
    listing_free(&source->listing);
    free(source->files);
    free(source->name);
    free(source);
}
