#include "control/checkpoint/destination.h"

#include "base/error.h"
#include "control/checkpoint/attributes.h"
#include "control/checkpoint/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *remedy_for(int cause)
{
    if (cause == ENOSPC || cause == EDQUOT)
        return "; free some space, or choose another --out";
    if (cause == EFBIG)
        return "; raise `ulimit -f`, or choose another --out";
    return cause == EMFILE ? "; raise `ulimit -n`" : "";
}

dtf_code destination_fail(const struct destination *destination, const char *verb, const char *path,
                          dtf_error *error)
{
    bool is_inside = path && destination->layout->targets[0].is_folder && strcmp(path, ".") != 0;
    return error_set(error, DTF_FAILED_PRECONDITION, "%s %.300s%s%.300s: %m%s", verb, destination->args->path,
                     is_inside ? "/" : "", is_inside ? path : "", remedy_for(errno));
}

dtf_code destination_fail_changed(struct destination *destination, const char *path, dtf_error *error)
{
    destination->was_changed = true;
    return error_set(error, DTF_FAILED_PRECONDITION, "write %.300s: %.300s was changed meanwhile; pull again",
                     destination->args->path, path);
}

bool destination_was_overtaken(const struct destination *destination)
{
    const struct tree *planned = &destination->planned.tree;
    struct stat now;
    return destination->was_changed ||
           (planned->count > 0 &&
            fstatat(destination->parent, destination->name, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
            !status_same_file(&planned->entries[0].status, &now));
}

static dtf_code refuse(const struct destination *destination, const char *why, dtf_error *error)
{
    return error_set(error, DTF_FAILED_PRECONDITION, "write %.300s: %s", destination->args->path, why);
}

/* Sets `resolved`. A link stands for its target, unless that is a cache's blob, which other snapshots share.
 */
static dtf_code resolve(struct destination *destination, dtf_error *error)
{
    const char *path = destination->args->path;
    struct stat status;
    if (stat(path, &status) == 0) {
        if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
            return refuse(destination, "not a regular file or a folder", error);
        if (!realpath(path, destination->resolved))
            return destination_fail(destination, "write", NULL, error);
        if (S_ISDIR(status.st_mode) || fnmatch("*/blobs/*", destination->resolved, 0) != 0)
            return DTF_OK;
    } else if (errno != ENOENT || !path[0]) {
        return destination_fail(destination, "write", NULL, error);
    }
    char folder[PATH_MAX], name[PATH_MAX], parent[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    snprintf(name, sizeof name, "%s", path);
    const char *above = dirname(folder);
    if (!realpath(above, parent))
        return error_set(error, DTF_FAILED_PRECONDITION, "write %.300s: the folder %.300s: %m", path, above);
    errno = ENAMETOOLONG;
    if (snprintf(destination->resolved, PATH_MAX, "%s/%s", strcmp(parent, "/") == 0 ? "" : parent,
                 basename(name)) >= PATH_MAX)
        return destination_fail(destination, "write", NULL, error);
    if (lstat(destination->resolved, &status) == 0 && stat(destination->resolved, &status) != 0)
        return refuse(destination,
                      "a link whose target does not exist; remove it, or give the target as --out", error);
    return DTF_OK;
}

dtf_code destination_open(struct destination *destination, const dtf_checkpoint_pull_args *args,
                          dtf_error *error)
{
    *destination =
        (struct destination){.args = args, .parent = -1, .planned.folder = -1, .umask = attributes_umask()};
    if (resolve(destination, error) != DTF_OK)
        return error->code;
    const char *resolved = destination->resolved;
    if (strcmp(resolved, "/") == 0)
        return refuse(destination, "it is the root folder", error);
    destination->name = path_last_name(resolved);
    char parent[PATH_MAX], working[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(destination->name - resolved), resolved);
    struct stat status;
    bool is_folder = stat(resolved, &status) == 0 && S_ISDIR(status.st_mode);
    bool can_write_parent = access(parent, W_OK) == 0;
    if ((!can_write_parent && !is_folder) ||
        (destination->parent = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(error, DTF_FAILED_PRECONDITION, "write %.300s: the folder %.300s: %m", args->path,
                         parent);
    destination->in_place =
        is_folder && (!can_write_parent || path_is_mount_point(AT_FDCWD, resolved) ||
                      (getcwd(working, sizeof working) && path_is_within(working, resolved)));
    return DTF_OK;
}

static dtf_code visit(void *context, struct tree_entry *entry, dtf_error *error)
{
    (void)error;
    const struct destination *destination = context;
    const struct target *target = layout_find(destination->layout, entry->path);
    entry->left_out = (target && target->left_out) || left_out_has_path(destination->rules, entry->path) ||
                      left_out_is_secret(destination->rules, &entry->status) ||
                      (!target && destination->args->extras == DTF_EXTRAS_KEEP);
    return DTF_OK;
}

static dtf_code read_holdings(const struct destination *destination, bool whole, struct holdings *holdings,
                              dtf_error *error)
{
    *holdings = (struct holdings){.folder = -1};
    bool wants_folder = destination->layout->targets[0].is_folder;
    struct stat status;
    bool exists = fstatat(destination->parent, destination->name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!exists && errno != ENOENT)
        return destination_fail(destination, "write", NULL, error);
    if (!wants_folder &&
        ((exists && S_ISDIR(status.st_mode)) || path_has_suffix(destination->args->path, "/")))
        return refuse(destination,
                      "it is a folder, and the server publishes one file; give --out a file's name", error);
    if (!exists)
        return DTF_OK;
    if (wants_folder && !S_ISDIR(status.st_mode))
        return refuse(destination,
                      "it is a file, and the server publishes a folder; give --out a folder's name", error);
    holdings->folder = wants_folder ? openat(destination->parent, destination->name, FOLDER_FLAGS)
                                    : fcntl(destination->parent, F_DUPFD_CLOEXEC, 0);
    if (holdings->folder < 0)
        return destination_fail(destination, "write", NULL, error);
    if (!wants_folder)
        return tree_append(&holdings->tree, destination->name, &status, 0, error);
    struct tree_rules rules = {.visit = visit, .context = (void *)destination, .enter_left_out = whole};
    dtf_code code = tree_read(holdings->folder, &rules, &holdings->tree, error);
    if (code != DTF_OK)
        error_prefix(error, "write %.300s", destination->args->path);
    return code;
}

static bool is_shared(const struct layout *layout, const struct tree_entry *entry)
{
    const struct target *target = layout_find(layout, entry->path);
    return !entry->left_out && target && target->is_folder == S_ISDIR(entry->status.st_mode);
}

/* With `planned`, what that doesn't delete has come since, and is nobody's to delete. */
static dtf_code judge(const struct destination *destination, const struct holdings *planned,
                      struct holdings *holdings, dtf_error *error)
{
    const struct tree *tree = &holdings->tree;
    if (!(holdings->fates = calloc(tree->count + 1, sizeof *holdings->fates)))
        return error_no_memory(error);
    /* Backwards, so that what stays can keep its folder. */
    for (size_t i = tree->count; i-- > 1;) {
        const struct tree_entry *entry = &tree->entries[i];
        if (is_shared(destination->layout, entry)) {
            holdings->fates[i] = ENTRY_SHARED;
            continue;
        }
        const struct tree_entry *listed = planned ? tree_find(&planned->tree, entry->path) : NULL;
        bool is_new =
            planned && (!listed || planned->fates[listed - planned->tree.entries] != ENTRY_DELETED ||
                        !status_same_file(&listed->status, &entry->status));
        bool stays = holdings->fates[i] == ENTRY_STAYS || entry->left_out ||
                     destination->args->extras == DTF_EXTRAS_KEEP ||
                     (is_new && destination->args->extras == DTF_EXTRAS_DELETE);
        holdings->fates[i] = stays ? ENTRY_STAYS : ENTRY_DELETED;
        if (stays && entry->parent > 0)
            holdings->fates[entry->parent] = ENTRY_STAYS;
        const struct target *target = layout_find(destination->layout, entry->path);
        if (stays && target && !target->left_out)
            return error_set(error, DTF_FAILED_PRECONDITION,
                             "write %.300s: its %.300s has to stay, but is a %s in the source; move it away",
                             destination->args->path, entry->path, target->is_folder ? "folder" : "file");
    }
    return DTF_OK;
}

static dtf_code report_extras(const struct destination *destination, const struct holdings *holdings,
                              dtf_error *error)
{
    const dtf_checkpoint_pull_args *args = destination->args;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 1; i < holdings->tree.count; i++) {
        const char *path = holdings->tree.entries[i].path;
        if (holdings->fates[i] != ENTRY_DELETED)
            continue;
        first = count++ == 0 ? path : first;
        if (args->on_path)
            args->on_path(args->context,
                          args->extras == DTF_EXTRAS_DELETE ? DTF_PATH_DELETED : DTF_PATH_EXTRA, path);
    }
    if (!first || args->extras == DTF_EXTRAS_DELETE)
        return DTF_OK;
    char more[48] = "";
    if (count > 1)
        snprintf(more, sizeof more, " and %zu more", count - 1);
    return error_set(
        error, DTF_ALREADY_EXISTS,
        "%.300s has %.300s%s, which the source lacks; nothing was changed. Add --delete or --keep",
        args->path, first, more);
}

/* The node's own secrets are known by their inodes, so only now is it clear which targets would replace them.
 */
static void spare_secrets(const struct destination *destination)
{
    struct layout *layout = destination->layout;
    for (size_t i = 1; i < layout->count; i++) {
        struct target *target = &layout->targets[i];
        const struct tree_entry *entry = tree_find(&destination->planned.tree, target->path);
        target->left_out |= (entry && entry->left_out) || layout->targets[target->parent].left_out;
    }
}

static bool has_files(const struct layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        if (target_is_file(&layout->targets[i]))
            return true;
    return false;
}

dtf_code destination_plan(struct destination *destination, struct layout *layout,
                          const struct left_out *rules, dtf_error *error)
{
    destination->layout = layout;
    destination->rules = rules;
    temporary_clear_stale(destination->parent, destination->name);
    int folder = openat(destination->parent, destination->name, FOLDER_FLAGS);
    if (folder >= 0) {
        temporary_clear_stale(folder, ".");
        close(folder);
    }
    if (read_holdings(destination, false, &destination->planned, error) != DTF_OK)
        return error->code;
    spare_secrets(destination);
    if (destination->args->extras == DTF_EXTRAS_DELETE && !has_files(layout))
        return refuse(destination, "the source has no files, so --delete would empty it; nothing was changed",
                      error);
    if (judge(destination, NULL, &destination->planned, error) != DTF_OK)
        return error->code;
    return report_extras(destination, &destination->planned, error);
}

dtf_code destination_review(const struct destination *destination, bool whole, struct holdings *now,
                            dtf_error *error)
{
    dtf_code code = read_holdings(destination, whole, now, error);
    if (code == DTF_OK)
        code = judge(destination, &destination->planned, now, error);
    return code == DTF_OK && destination->args->extras == DTF_EXTRAS_REFUSE
               ? report_extras(destination, now, error)
               : code;
}

const struct tree_entry *holdings_find(const struct holdings *holdings, const struct layout *layout,
                                       const struct target *target)
{
    const struct tree_entry *entry =
        target == layout->targets ? holdings->tree.entries : tree_find(&holdings->tree, target->path);
    return entry && S_ISDIR(entry->status.st_mode) == target->is_folder ? entry : NULL;
}

bool holdings_is_carried_over(const struct holdings *holdings, const struct layout *layout, size_t index)
{
    if (holdings->fates[index] != ENTRY_SHARED)
        return holdings->fates[index] == ENTRY_STAYS;
    const struct target *target = layout_find(layout, holdings->tree.entries[index].path);
    return !target->is_folder && target->action == TARGET_KEEP;
}

void holdings_free(struct holdings *holdings)
{
    if (holdings->folder >= 0)
        close(holdings->folder);
    tree_free(&holdings->tree);
    free(holdings->fates);
    *holdings = (struct holdings){.folder = -1};
}

/* Staging inside a read-only folder makes it writable, which a pull that fails must undo. */
static void restore_read_only(const struct destination *destination)
{
    const struct holdings *planned = &destination->planned;
    struct stat now;
    if (destination->in_place && planned->tree.count > 0 &&
        S_ISDIR(planned->tree.entries[0].status.st_mode) &&
        !(planned->tree.entries[0].status.st_mode & S_IWUSR) && fstat(planned->folder, &now) == 0 &&
        (now.st_mode & S_IWUSR))
        fchmod(planned->folder, now.st_mode & ALLPERMS & ~(mode_t)S_IWUSR);
}

void destination_close(struct destination *destination)
{
    restore_read_only(destination);
    holdings_free(&destination->planned);
    if (destination->parent >= 0)
        close(destination->parent);
}
