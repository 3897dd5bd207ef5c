#include "control/memory/file.h"

#include "base/available.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/workers.h"
#include "control/memory/state.h"
#include "host/router/router.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Pinned pages can't be reclaimed, so all files together get at most this part of the memory that is left. */
#define PINNED_SHARE_DIVISOR 2

struct dtf_file {
    LIST_ENTRY(dtf_file) link;
    struct memory *memory;
    atomic_size_t references;
    int fd;
    bool is_local;
    uint64_t size;
    struct timespec modified, status_changed;
    void *mapping; /* Registered, or NULL. Only a card reads it. */
    char name[];
};

static bool reserve_pinned(struct memory *memory, uint64_t size)
{
    uint64_t limit = memory_available("") / PINNED_SHARE_DIVISOR;
    pthread_mutex_lock(&memory->lock);
    bool fits = size <= limit && memory->pinned_file_bytes <= limit - size;
    if (fits)
        memory->pinned_file_bytes += size;
    pthread_mutex_unlock(&memory->lock);
    return fits;
}

static void unpin(dtf_file *file)
{
    struct memory *memory = file->memory;
    if (file->mapping) {
        router_unregister_memory(memory->router, file->mapping);
        munmap(file->mapping, (size_t)file->size);
        file->mapping = NULL;
    }
    pthread_mutex_lock(&memory->lock);
    memory->pinned_file_bytes -= file->size;
    pthread_mutex_unlock(&memory->lock);
}

static dtf_buffer buffer_at(const dtf_file *file, uint64_t offset, uint64_t size)
{
    return (dtf_buffer){.struct_size = sizeof(dtf_buffer),
                        .kind = DTF_MEMORY_FILE,
                        .access = DTF_ACCESS_SEND,
                        .fd = file->fd,
                        .offset = offset,
                        .data = file->mapping ? (char *)file->mapping + offset : NULL,
                        .size = size};
}

static void try_to_pin(dtf_file *file, enum file_pinning pinning)
{
    if (pinning == FILE_PIN_NEVER || !file->memory->has_transports || file->size == 0 ||
        file->size != (size_t)file->size || !reserve_pinned(file->memory, file->size))
        return;
    void *mapping = mmap(NULL, (size_t)file->size, PROT_READ, MAP_SHARED, file->fd, 0);
    file->mapping = mapping == MAP_FAILED ? NULL : mapping;
    dtf_buffer region = buffer_at(file, 0, file->size);
    bool pinned = false;
    if (file->mapping && pinning == FILE_PIN_SOON)
        pinned = router_register_memory_soon(file->memory->router, &region);
    else if (file->mapping)
        router_register_memory(file->memory->router, &region, &pinned, NULL);
    if (!pinned)
        unpin(file);
}

/* These keep an open file's attributes in memory. Others may have to ask a server. */
static bool is_on_local_file_system(int fd)
{
    static const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC,
                                     OVERLAYFS_SUPER_MAGIC};
    struct statfs system;
    if (fstatfs(fd, &system) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(local); i++)
        if ((uint32_t)system.f_type == local[i])
            return true;
    return false;
}

dtf_code file_open(struct memory *memory, int fd, const char *name, enum file_pinning pinning,
                   dtf_file **opened, dtf_error *error)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "open %s: %s", name, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return error_set(error, DTF_INVALID_ARGUMENT, "open %s: it is not a regular file", name);
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY)
        return error_set(error, DTF_INVALID_ARGUMENT, "open %s: the descriptor is not open for reading",
                         name);
    dtf_code code = workers_prepare(memory->disk_threads, error);
    if (code != DTF_OK)
        return code;
    size_t name_size = strlen(name) + 1;
    dtf_file *file = calloc(1, sizeof *file + name_size);
    if (!file)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "open %s: out of memory", name);
    file->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (file->fd < 0) {
        error_format(error, DTF_RESOURCE_EXHAUSTED, "open %s: %s; raise the limit with `ulimit -n`", name,
                     strerror(errno));
        free(file);
        return DTF_RESOURCE_EXHAUSTED;
    }
    file->memory = memory;
    file->is_local = is_on_local_file_system(fd);
    atomic_init(&file->references, 1);
    file->size = (uint64_t)status.st_size;
    file->modified = status.st_mtim;
    file->status_changed = status.st_ctim;
    memcpy(file->name, name, name_size);
    try_to_pin(file, pinning);
    pthread_mutex_lock(&memory->lock);
    LIST_INSERT_HEAD(&memory->files, file, link);
    pthread_mutex_unlock(&memory->lock);
    *opened = file;
    return DTF_OK;
}

dtf_code dtf_file_open(dtf_node *node, int fd, const char *name, dtf_file **opened, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("open a file", error);
    return file_open(parts_of(node)->memory, fd, name ? name : "the file", FILE_PIN_NOW, opened, error);
}

static void release(dtf_file *file)
{
    pthread_mutex_lock(&file->memory->lock);
    LIST_REMOVE(file, link);
    pthread_mutex_unlock(&file->memory->lock);
    if (file->mapping)
        unpin(file);
    close(file->fd);
    free(file);
}

void file_retain(dtf_file *file)
{
    atomic_fetch_add(&file->references, 1);
}

void dtf_file_close(dtf_file *file)
{
    if (fork_is_child)
        return;
    if (file && atomic_fetch_sub(&file->references, 1) == 1)
        release(file);
}

void files_free(struct memory *memory)
{
    for (dtf_file *file = LIST_FIRST(&memory->files), *next; file; file = next) {
        next = LIST_NEXT(file, link);
        release(file);
    }
}

dtf_code file_slice(const dtf_file *file, const struct memory *memory, uint64_t offset, uint64_t size,
                    dtf_buffer *buffer, dtf_error *error)
{
    if (!file || file->memory != memory)
        return error_set(error, DTF_INVALID_ARGUMENT, "the file is NULL, or another node's");
    if (offset > file->size || size > file->size - offset)
        return error_set(error, DTF_OUT_OF_RANGE,
                         "%" PRIu64 " bytes at offset %" PRIu64 " lie outside %s, which has %" PRIu64, size,
                         offset, file->name, file->size);
    *buffer = buffer_at(file, offset, size);
    return DTF_OK;
}

static dtf_code changed(const dtf_file *file, const char *how, dtf_error *error)
{
    return error_set(error, DTF_DATA_LOSS, "%s was %s after it was published; publish it again", file->name,
                     how);
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

bool file_check_may_block(const dtf_file *file)
{
    return !file->is_local;
}

dtf_code file_check(const dtf_file *file, dtf_error *error)
{
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return error_set(error, DTF_DATA_LOSS, "read %s: %s", file->name, strerror(errno));
    if ((uint64_t)status.st_size < file->size)
        return changed(file, "truncated", error);
    if ((uint64_t)status.st_size != file->size || !same_time(status.st_mtim, file->modified))
        return changed(file, "rewritten", error);
    /* A writer can put the mtime back, but not the ctime. That also moves when the file is removed or
     * replaced by a rename, which leaves its bytes alone. */
    if (status.st_nlink > 0 && !same_time(status.st_ctim, file->status_changed))
        return changed(file, "rewritten, moved, linked or given other attributes", error);
    return DTF_OK;
}
