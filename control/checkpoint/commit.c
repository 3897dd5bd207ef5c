#include "control/checkpoint/commit.h"

#include "base/error.h"
#include "control/checkpoint/attributes.h"
#include "control/models/fetcher.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

/* Beyond this, flushing the whole file system once is faster. */
#define MAX_FOLDERS_FLUSHED_SINGLY 1024
#define LOCK_RETRY_MS 10

void commit_finish_folders(const struct destination *destination, int root)
{
    const struct layout *layout = destination->layout;
    size_t flushed = 0;
    /* Backwards, since a folder's mode may shut us out of it. */
    for (size_t i = layout->count; i-- > 0;) {
        const struct target *target = &layout->targets[i];
        int fd = target->is_folder && !target->left_out ? openat(root, target->path, FOLDER_FLAGS) : -1;
        struct stat status;
        if (fd >= 0 && fstat(fd, &status) == 0) {
            /* The plan's entry is from before this pull gave itself the right to write. */
            const struct tree_entry *old = holdings_find(&destination->planned, layout, target);
            mode_t mode = attributes_mode(target, old ? &old->status : NULL, destination->umask);
            mode |= status.st_mode & S_ISGID;
            if ((status.st_mode & ALLPERMS) != mode || time_in_ns(status.st_mtim) != target->mtime_ns) {
                attributes_set(fd, target, mode);
                if (++flushed <= MAX_FOLDERS_FLUSHED_SINGLY)
                    fsync(fd);
            }
        }
        if (fd >= 0)
            close(fd);
    }
    if (flushed > MAX_FOLDERS_FLUSHED_SINGLY)
        syncfs(root);
}

/* Another pull of this version may have set its time. */
static bool is_as_compared(const struct target *target, const struct tree_entry *before,
                           const struct tree_entry *now)
{
    return before && now && status_same_file(&before->status, &now->status) &&
           now->status.st_size == before->status.st_size &&
           (status_same_contents(&before->status, &now->status) ||
            time_in_ns(now->status.st_mtim) == target->mtime_ns);
}

/* Fails if another pull seems to have been here since the plan, whose files this one would mix with its own.
 * Also tells whether anything is to be added or removed. */
static dtf_code check_plan(struct destination *destination, const struct holdings *now, bool *has_changes,
                           dtf_error *error)
{
    const struct layout *layout = destination->layout;
    *has_changes = false;
    for (const struct target *target = layout->targets; target < layout->targets + layout->count; target++) {
        const struct tree_entry *before = holdings_find(&destination->planned, layout, target);
        const struct tree_entry *entry = holdings_find(now, layout, target);
        if (target->left_out)
            continue;
        bool is_kept = !target->is_folder && target->action == TARGET_KEEP;
        bool is_same = before && entry ? status_same_file(&before->status, &entry->status) : before == entry;
        if (is_kept ? !is_as_compared(target, before, entry) : !is_same && layout->targets[0].is_folder)
            return destination_fail_changed(destination, target->path, error);
        *has_changes |= target->is_folder ? !entry : !is_kept;
    }
    for (size_t i = 1; i < now->tree.count; i++)
        *has_changes |= now->fates[i] == ENTRY_DELETED;
    return DTF_OK;
}

/* A folder that is updated in place keeps its inode, so another pull's files can't be told from somebody's
 * own. The first would spoil the copy, and the second may not be deleted. */
static dtf_code check_latecomers(const struct destination *destination, const struct holdings *now,
                                 dtf_error *error)
{
    for (size_t i = 1;
         destination->in_place && destination->args->extras == DTF_EXTRAS_DELETE && i < now->tree.count;
         i++) {
        const struct tree_entry *entry = &now->tree.entries[i];
        if (now->fates[i] == ENTRY_STAYS && !entry->left_out && !S_ISDIR(entry->status.st_mode))
            return error_set(error, DTF_ALREADY_EXISTS,
                             "%.300s has appeared in %.300s during the pull; nothing was changed. Pull again "
                             "to delete it, or add --exclude",
                             entry->path, destination->args->path);
    }
    return DTF_OK;
}

/* Last, so that a pull that fails has not touched them. */
static void finish_kept_files(const struct destination *destination, int root, const struct holdings *now)
{
    const struct layout *layout = destination->layout;
    for (const struct target *target = layout->targets; target < layout->targets + layout->count; target++) {
        const struct tree_entry *entry = holdings_find(now, layout, target);
        if (!target_is_file(target) || target->action != TARGET_KEEP || !entry ||
            attributes_match(target, &entry->status, destination->umask))
            continue;
        int fd = openat(root, entry->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0) {
            attributes_set(fd, target, attributes_mode(target, &entry->status, destination->umask));
            close(fd);
        }
    }
}

static dtf_code rename_into_place(struct staging *staging, dtf_error *error)
{
    const struct destination *destination = staging->destination;
    struct temporary *temporary = &staging->temporary;
    if (destination->layout->targets[0].is_folder)
        commit_finish_folders(destination, temporary->fd);
    if (!temporary_name(temporary, destination->name) ||
        renameat(temporary->base, temporary->name, destination->parent, destination->name) != 0)
        return errno == ENOTEMPTY || errno == EEXIST
                   ? destination_fail_changed(staging->destination, ".", error)
                   : destination_fail(destination, "replace", NULL, error);
    temporary->name[0] = '\0';
    return DTF_OK;
}

static dtf_code look(struct destination *destination, struct holdings *now, bool *has_changes,
                     dtf_error *error)
{
    holdings_free(now);
    /* An exchange has to link all that is in the folders that stay, so it must be able to list them. */
    dtf_code code = destination_review(destination, !destination->in_place, now, error);
    if (code == DTF_FAILED_PRECONDITION && !destination->in_place) {
        destination->in_place = true;
        return look(destination, now, has_changes, error);
    }
    if (code == DTF_OK && (code = check_plan(destination, now, has_changes, error)) == DTF_OK)
        code = check_latecomers(destination, now, error);
    return code;
}

static dtf_code install(struct staging *staging, struct holdings *now, dtf_error *error)
{
    struct destination *destination = staging->destination;
    bool is_folder = destination->layout->targets[0].is_folder,
         has_looked_for_exchange = !destination->in_place;
    if (is_folder && staging_make_folders(staging, error) != DTF_OK)
        return error->code;
    if (!is_folder || now->folder < 0)
        return rename_into_place(staging, error);
    if (!destination->in_place && commit_by_exchange(staging, now))
        return DTF_OK;
    destination->in_place = true;
    bool has_changes;
    if (has_looked_for_exchange && look(destination, now, &has_changes, error) != DTF_OK)
        return error->code;
    return commit_in_place(staging, now, error);
}

static void finish(struct staging *staging, const struct holdings *now, bool has_changes)
{
    const struct destination *destination = staging->destination;
    bool is_folder = destination->layout->targets[0].is_folder;
    /* The copy is in place by now, and some file systems can't flush a folder, so nothing here fails the
     * pull. */
    int parent = has_changes ? openat(destination->parent, ".", FOLDER_FLAGS) : -1;
    if (parent >= 0) {
        fsync(parent);
        close(parent);
    }
    /* After a rename, the staged folder's lock is the destination's, and must last until the end. */
    int lock = is_folder ? fcntl(staging->temporary.fd, F_DUPFD_CLOEXEC, 0) : -1;
    staging_discard(staging);
    int root = is_folder ? openat(destination->parent, destination->name, FOLDER_FLAGS) : -1;
    finish_kept_files(destination, is_folder ? root : destination->parent, now);
    if (root >= 0) {
        commit_finish_folders(destination, root);
        close(root);
    }
    if (lock >= 0)
        close(lock);
}

/* False if another has the lock, or has just replaced the folder. `fd` is -1 if there is nothing to lock. */
static bool try_to_lock(const struct destination *destination, int *fd)
{
    if ((*fd = openat(destination->parent, destination->name, FOLDER_FLAGS)) < 0)
        return true;
    struct stat locked, named;
    /* A file system that has no such locks does without. */
    if ((flock(*fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
        (fstat(*fd, &locked) != 0 ||
         fstatat(destination->parent, destination->name, &named, AT_SYMLINK_NOFOLLOW) != 0 ||
         status_same_file(&locked, &named)))
        return true;
    close(*fd);
    return false;
}

/* Pulls into one folder commit in turn, or they could mix their versions. */
static dtf_code lock_folder(const struct destination *destination, int *fd, dtf_error *error)
{
    const dtf_model_open_args *source = destination->args->source;
    for (uint64_t waited_ms = 0; !try_to_lock(destination, fd); waited_ms += LOCK_RETRY_MS) {
        if (fetcher_check_wanted(source, error) != DTF_OK)
            return DTF_CANCELLED;
        if (source->timeout_ms > 0 && waited_ms >= source->timeout_ms)
            return error_set(error, DTF_DEADLINE_EXCEEDED,
                             "write %.300s: another process has kept the folder locked for %g s; nothing was "
                             "changed",
                             destination->args->path, (double)source->timeout_ms / 1e3);
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    return DTF_OK;
}

dtf_code commit(struct staging *staging, dtf_error *error)
{
    int lock;
    dtf_code code = lock_folder(staging->destination, &lock, error);
    if (code != DTF_OK)
        return code;
    struct holdings now = {.folder = -1};
    bool has_changes = false;
    if ((code = look(staging->destination, &now, &has_changes, error)) == DTF_OK && has_changes)
        code = install(staging, &now, error);
    if (code == DTF_OK)
        finish(staging, &now, has_changes);
    holdings_free(&now);
    if (lock >= 0)
        close(lock);
    return code;
}
