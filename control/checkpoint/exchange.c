/* Replacing a folder in one step. What stays is linked into the staged folder, and then the two swap names.
 */
#include "control/checkpoint/attributes.h"
#include "control/checkpoint/commit.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* For one that stays, after all that is in it has been linked. */
static bool imitate_folder(int staged, const struct holdings *now, const struct tree_entry *entry)
{
    int fd = openat(staged, entry->path, FOLDER_FLAGS);
    if (fd < 0)
        return false;
    mode_t mode = entry->status.st_mode & ALLPERMS;
    struct target like = {.mtime_ns = time_in_ns(entry->status.st_mtim), .has_mtime = true};
    bool is_alike = attributes_inherit(fd, now->folder, entry->path, &entry->status, &mode) &&
                    attributes_set(fd, &like, mode);
    /* The old links go soon, so a power cut must find these. */
    fsync(fd);
    close(fd);
    return is_alike;
}

static bool link_what_stays(const struct layout *layout, int staged, const struct holdings *now)
{
    const struct tree *tree = &now->tree;
    for (size_t i = 1; i < tree->count; i++) {
        const struct tree_entry *entry = &tree->entries[i];
        bool is_folder = S_ISDIR(entry->status.st_mode);
        /* A file system that is mounted in there would go away with the old folder. */
        if (is_folder && path_is_mount_point(now->folder, entry->path))
            return false;
        if (holdings_is_carried_over(now, layout, i) &&
            (is_folder ? mkdirat(staged, entry->path, S_IRWXU)
                       : linkat(now->folder, entry->path, staged, entry->path, 0)) != 0)
            return false;
    }
    for (size_t i = tree->count; i-- > 1;)
        if (now->fates[i] == ENTRY_STAYS && S_ISDIR(tree->entries[i].status.st_mode) &&
            !imitate_folder(staged, now, &tree->entries[i]))
            return false;
    return true;
}

/* The new folder lacks those that were to be deleted. */
static void make_folders_above(int staged, const struct tree *tree, const struct tree_entry *entry)
{
    if (entry->parent == 0)
        return;
    const struct tree_entry *folder = &tree->entries[entry->parent];
    make_folders_above(staged, tree, folder);
    mkdirat(staged, folder->path, (folder->status.st_mode & ACCESSPERMS) | S_IRWXU);
}

/* Whether the staged folder still has the link that was made to `listed`, or with NULL nothing at that path.
 */
static bool is_as_linked(int staged, const char *path, const struct tree_entry *listed)
{
    struct stat status;
    if (fstatat(staged, path, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return true;
    return listed && status_same_file(&listed->status, &status);
}

/* Repeats in the new folder what others have done in the old one since it was listed, unless they have done
 * more since the exchange. False if a file of theirs is left behind. */
static bool rescue_latecomers(const struct layout *layout, int staged, const struct holdings *now)
{
    struct tree old = {0};
    bool is_complete = tree_read(now->folder, &(struct tree_rules){0}, &old, NULL) == DTF_OK;
    for (size_t i = 1; is_complete && i < now->tree.count; i++) {
        const struct tree_entry *listed = &now->tree.entries[i];
        if (now->fates[i] == ENTRY_STAYS && !tree_find(&old, listed->path) &&
            is_as_linked(staged, listed->path, listed))
            unlinkat(staged, listed->path, 0);
    }
    for (size_t i = 1; i < old.count; i++) {
        const struct tree_entry *entry = &old.entries[i], *listed = tree_find(&now->tree, entry->path);
        const struct target *target = layout_find(layout, entry->path);
        if ((listed && status_same_file(&listed->status, &entry->status)) || (target && !target->left_out) ||
            !is_as_linked(staged, entry->path, listed))
            continue;
        make_folders_above(staged, &old, entry);
        struct stat status;
        /* One in a folder that has just been moved is gone already. */
        is_complete &= renameat(now->folder, entry->path, staged, entry->path) == 0 ||
                       fstatat(now->folder, entry->path, &status, AT_SYMLINK_NOFOLLOW) != 0;
    }
    tree_free(&old);
    return is_complete;
}

/* Linking and flushing take a while. A folder in which others work meanwhile is better left where it is. */
static bool is_quiet(const struct holdings *now)
{
    struct tree again = {0};
    bool is_same = tree_read(now->folder, &(struct tree_rules){0}, &again, NULL) == DTF_OK &&
                   again.count == now->tree.count;
    for (size_t i = 0; is_same && i < again.count; i++) {
        const struct tree_entry *listed = &now->tree.entries[i];
        is_same = strcmp(listed->path, again.entries[i].path) == 0 &&
                  (S_ISDIR(listed->status.st_mode) ? status_same_contents : status_same_file)(
                      &listed->status, &again.entries[i].status);
    }
    tree_free(&again);
    return is_same;
}

bool commit_by_exchange(struct staging *staging, const struct holdings *now)
{
    const struct destination *destination = staging->destination;
    struct temporary *temporary = &staging->temporary;
    if (!link_what_stays(destination->layout, temporary->fd, now))
        return false;
    commit_finish_folders(destination, temporary->fd);
    if (!is_quiet(now) || renameat2(temporary->base, temporary->name, destination->parent, destination->name,
                                    RENAME_EXCHANGE) != 0)
        return false;
    /* The temporary name is the old folder's now. One that still holds somebody's files loses it, so that no
     * pull clears it. */
    if (!rescue_latecomers(destination->layout, temporary->fd, now)) {
        char kept[sizeof temporary->name + sizeof ".kept"];
        snprintf(kept, sizeof kept, "%s.kept", temporary->name);
        renameat(temporary->base, temporary->name, temporary->base, kept);
        temporary->name[0] = '\0';
    }
    return true;
}
