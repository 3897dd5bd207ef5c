#include "control/checkpoint/staging.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/read_at.h"
#include "control/checkpoint/attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Beyond this, flushing the whole file system once is faster, even if others have written to it too. */
#define MAX_FILES_FLUSHED_SINGLY 1024

static bool is_single_file(const struct staging *staging)
{
    return !staging->destination->layout->targets[0].is_folder;
}

/* Its owner and group come first, since what is made in it may inherit them. Its mode comes with the commit.
 */
static bool make_folder(struct staging *staging, const struct target *target)
{
    struct destination *destination = staging->destination;
    int root = staging->temporary.fd;
    if (target != destination->layout->targets && mkdirat(root, target->path, S_IRWXU) != 0)
        return false;
    const struct tree_entry *old = holdings_find(&destination->planned, destination->layout, target);
    if (!old)
        return true;
    int fd = openat(root, target->path, FOLDER_FLAGS);
    if (fd < 0)
        return false;
    mode_t mode = S_IRWXU | (old->status.st_mode & S_ISGID);
    /* A folder that can't be given back to its owner is not replaced. */
    destination->in_place |=
        !attributes_inherit(fd, destination->planned.folder, old->path, &old->status, &mode);
    fchmod(fd, mode);
    close(fd);
    return true;
}

dtf_code staging_make_folders(struct staging *staging, dtf_error *error)
{
    const struct destination *destination = staging->destination;
    const struct holdings *planned = &destination->planned;
    if (staging->temporary.fd >= 0)
        return DTF_OK;
    bool is_inside = destination->in_place && planned->folder >= 0;
    /* An earlier pull may have made it read-only, as the source is. */
    if (is_inside && !(planned->tree.entries[0].status.st_mode & S_IWUSR))
        fchmod(planned->folder, planned->tree.entries[0].status.st_mode | S_IWUSR);
    if (!temporary_make(&staging->temporary, is_inside ? planned->folder : destination->parent,
                        is_inside ? "." : destination->name, true))
        return destination_fail(destination, "create", NULL, error);
    for (size_t i = 0; i < destination->layout->count; i++) {
        const struct target *target = &destination->layout->targets[i];
        if (target->is_folder && !target->left_out && !make_folder(staging, target))
            return destination_fail(destination, "create", target->path, error);
    }
    return DTF_OK;
}

dtf_code staging_check_room(const struct staging *staging, uint64_t size, dtf_error *error)
{
    const struct destination *destination = staging->destination;
    struct statvfs system;
    if (fstatvfs(destination->planned.folder >= 0 ? destination->planned.folder : destination->parent,
                 &system) != 0 ||
        system.f_blocks == 0 || system.f_frsize == 0 || size / system.f_frsize <= system.f_bfree)
        return DTF_OK;
    errno = ENOSPC;
    return destination_fail(destination, "reserve space for", NULL, error);
}

/* A rename can't take a file there. */
static bool goes_to_another_file_system(const struct destination *destination, const struct target *target)
{
    const struct layout *layout = destination->layout;
    const struct tree_entry *folder = NULL;
    while (!folder && target != layout->targets) {
        target = &layout->targets[target->parent];
        folder = holdings_find(&destination->planned, layout, target);
    }
    return folder && folder->status.st_dev != destination->planned.tree.entries[0].status.st_dev;
}

dtf_code staging_begin(struct staging *staging, const struct target *target, dtf_error *error)
{
    const struct destination *destination = staging->destination;
    if (goes_to_another_file_system(destination, target))
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "write %.300s: %.300s would go to another file system, which is mounted in there; "
                         "leave that folder out with --exclude, and pull it by itself",
                         destination->args->path, target->path);
    if (is_single_file(staging)) {
        temporary_make(&staging->temporary, destination->parent, destination->name, false);
        staging->fd = staging->temporary.fd;
    } else if (staging_make_folders(staging, error) == DTF_OK) {
        staging->fd = openat(staging->temporary.fd, target->path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC,
                             S_IRUSR | S_IWUSR);
    } else {
        return error->code;
    }
    if (staging->fd < 0)
        return destination_fail(destination, "create", target->path, error);
    staging->target = target;
    staging->files++;
    /* In memory, reserving is half of the work of writing, and would keep the transfer waiting. */
    struct statfs system;
    if (target->size <= MANIFEST_BLOCK_SIZE ||
        (fstatfs(staging->fd, &system) == 0 && system.f_type == TMPFS_MAGIC))
        return DTF_OK;
    /* So that a disk or a quota that is too small fails now, not after most of the transfer. */
    uint64_t started = clock_now();
    if (TEMP_FAILURE_RETRY(fallocate(staging->fd, 0, 0, (off_t)target->size)) != 0 && errno != EOPNOTSUPP)
        return destination_fail(destination, "reserve space for", target->path, error);
    staging->reserving_seconds += clock_seconds_since(started);
    return DTF_OK;
}

dtf_code staging_write(struct staging *staging, uint64_t offset, const void *data, size_t size,
                       dtf_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(staging->fd, (const char *)data + done, size - done, (off_t)(offset + done)));
        if (count <= 0)
            return destination_fail(staging->destination, "write", staging->target->path, error);
        done += (size_t)count;
    }
    return DTF_OK;
}

bool staging_read(const struct staging *staging, const struct target *target, uint64_t offset, void *room,
                  size_t size)
{
    if (is_single_file(staging))
        return read_at(staging->temporary.fd, offset, room, size) == size;
    int fd = openat(staging->temporary.fd, target->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool has_read = read_at(fd, offset, room, size) == size;
    close(fd);
    return has_read;
}

dtf_code staging_end(struct staging *staging, dtf_error *error)
{
    const struct destination *destination = staging->destination;
    const struct target *target = staging->target;
    const struct tree_entry *old = holdings_find(&destination->planned, destination->layout, target);
    mode_t mode = attributes_mode(target, old ? &old->status : NULL, destination->umask);
    if (old && S_ISREG(old->status.st_mode))
        attributes_inherit(staging->fd, destination->planned.folder, old->path, &old->status, &mode);
    if (!attributes_set(staging->fd, target, mode))
        return destination_fail(destination, "set the mode and time of", target->path, error);
    staging->target = NULL;
    if (!is_single_file(staging) && close(staging->fd) != 0)
        return destination_fail(destination, "write", target->path, error);
    return DTF_OK;
}

dtf_code staging_flush(const struct staging *staging, dtf_error *error)
{
    const struct destination *destination = staging->destination;
    int root = staging->temporary.fd;
    if (staging->files == 0)
        return DTF_OK;
    if (is_single_file(staging))
        return fsync(root) == 0 ? DTF_OK : destination_fail(destination, "flush", NULL, error);
    bool singly = staging->files <= MAX_FILES_FLUSHED_SINGLY;
    for (size_t i = 0; singly && i < destination->layout->count; i++) {
        const struct target *target = &destination->layout->targets[i];
        if (!target_is_file(target) || target->action == TARGET_KEEP)
            continue;
        /* Its mode may forbid this. */
        int fd = openat(root, target->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        singly = fd >= 0;
        dtf_code code =
            singly && fsync(fd) != 0 ? destination_fail(destination, "flush", target->path, error) : DTF_OK;
        if (fd >= 0)
            close(fd);
        if (code != DTF_OK)
            return code;
    }
    return singly || syncfs(root) == 0 ? DTF_OK : destination_fail(destination, "flush", NULL, error);
}

void staging_discard(struct staging *staging)
{
    if (staging->target && !is_single_file(staging))
        close(staging->fd);
    staging->target = NULL;
    temporary_discard(&staging->temporary);
}
