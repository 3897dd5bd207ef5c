/* Updating a folder that can't be replaced. All the old files that go leave before the first new one arrives,
 * so whatever ends the process leaves no mixture. What stays is never moved. */
#include "base/error.h"
#include "control/checkpoint/commit.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A folder that lacks some of its weights won't load, but one that lacks only a small file might. So large
 * files leave first and arrive last. */
#define LEAST_WEIGHTS_SIZE (1 << 20)

enum step_kind {
    STEP_SAVED,
    STEP_REMOVED_FOLDER,
    STEP_MADE_FOLDER,
    STEP_PLACED
};

struct step {
    enum step_kind kind;
    const char *path;
    mode_t mode;
};

struct update {
    struct staging *staging;
    const struct holdings *now;
    struct temporary saved; /* Its files are named for the numbers of their steps. */
    struct step *steps;
    size_t count;
    const char *culprit;
};

struct saved_name {
    char text[24];
};

static struct saved_name saved_name(size_t step)
{
    struct saved_name name;
    snprintf(name.text, sizeof name.text, "%zu", step);
    return name;
}

static bool is_weights(const char *path, uint64_t size)
{
    return size >= LEAST_WEIGHTS_SIZE || path_has_suffix(path, ".safetensors");
}

/* `result` is that of the step's system call. */
static bool record(struct update *update, struct step step, int result)
{
    update->culprit = step.path;
    if (result == 0)
        update->steps[update->count++] = step;
    return result == 0;
}

static bool save_old_files(struct update *update, bool weights)
{
    const struct holdings *now = update->now;
    for (size_t i = 1; i < now->tree.count; i++) {
        const struct tree_entry *entry = &now->tree.entries[i];
        if (S_ISDIR(entry->status.st_mode) ||
            is_weights(entry->path, (uint64_t)entry->status.st_size) != weights ||
            holdings_is_carried_over(now, update->staging->destination->layout, i))
            continue;
        if (!record(update, (struct step){STEP_SAVED, entry->path, 0},
                    renameat(now->folder, entry->path, update->saved.fd, saved_name(update->count).text)))
            return false;
    }
    return true;
}

static bool change_folders(struct update *update)
{
    const struct holdings *now = update->now;
    const struct layout *layout = update->staging->destination->layout;
    for (size_t i = now->tree.count; i-- > 1;) {
        const struct tree_entry *entry = &now->tree.entries[i];
        if (now->fates[i] == ENTRY_DELETED && S_ISDIR(entry->status.st_mode) &&
            !record(update, (struct step){STEP_REMOVED_FOLDER, entry->path, entry->status.st_mode},
                    unlinkat(now->folder, entry->path, AT_REMOVEDIR)))
            return false;
    }
    for (const struct target *target = layout->targets + 1; target < layout->targets + layout->count;
         target++)
        if (target->is_folder && !target->left_out && !holdings_find(now, layout, target) &&
            !record(update, (struct step){STEP_MADE_FOLDER, target->path, 0},
                    mkdirat(now->folder, target->path, S_IRWXU)))
            return false;
    return true;
}

static bool place_new_files(struct update *update, bool weights)
{
    const struct layout *layout = update->staging->destination->layout;
    for (const struct target *target = layout->targets; target < layout->targets + layout->count; target++)
        if (target_is_file(target) && target->action != TARGET_KEEP &&
            is_weights(target->path, target->size) == weights &&
            !record(update, (struct step){STEP_PLACED, target->path, 0},
                    renameat(update->staging->temporary.fd, target->path, update->now->folder, target->path)))
            return false;
    return true;
}

/* False if an old file could not be put back. */
static bool undo(const struct update *update)
{
    int root = update->now->folder;
    bool restored = true;
    for (size_t i = update->count; i-- > 0;) {
        const struct step *step = &update->steps[i];
        if (step->kind == STEP_SAVED)
            restored &= renameat(update->saved.fd, saved_name(i).text, root, step->path) == 0;
        else if (step->kind == STEP_REMOVED_FOLDER)
            mkdirat(root, step->path, (step->mode & ALLPERMS) | S_IRWXU);
        else
            unlinkat(root, step->path, step->kind == STEP_MADE_FOLDER ? AT_REMOVEDIR : 0);
    }
    return restored;
}

/* A copy of a read-only source is read-only. This opens its folders for the update, or with `back` closes
 * them. */
static void unlock_folders(const struct update *update, bool back)
{
    const struct holdings *now = update->now;
    const struct layout *layout = update->staging->destination->layout;
    for (size_t i = 0; i < now->tree.count; i++) {
        const struct tree_entry *entry = &now->tree.entries[i];
        mode_t mode = entry->status.st_mode & ALLPERMS;
        if (S_ISDIR(entry->status.st_mode) && !entry->left_out && !(mode & S_IWUSR))
            fchmodat(now->folder, entry->path, back ? mode : mode | S_IWUSR, 0);
    }
    /* An exchange that failed has given the staged ones their modes already. */
    for (size_t i = 0; !back && i < layout->count; i++)
        if (layout->targets[i].is_folder)
            fchmodat(update->staging->temporary.fd, layout->targets[i].path, S_IRWXU, 0);
}

static bool apply(struct update *update)
{
    const struct destination *destination = update->staging->destination;
    int base = update->staging->temporary.base;
    if (!temporary_make(&update->saved, base, base == destination->parent ? destination->name : ".", true) ||
        !save_old_files(update, true) || !save_old_files(update, false))
        return false;
    /* Or a power cut could keep a later rename and lose an earlier one. */
    fsync(update->saved.fd);
    return change_folders(update) && place_new_files(update, false) && place_new_files(update, true);
}

dtf_code commit_in_place(struct staging *staging, const struct holdings *now, dtf_error *error)
{
    const struct destination *destination = staging->destination;
    struct update update = {.staging = staging, .now = now, .saved = TEMPORARY_NONE};
    if (!(update.steps = calloc(now->tree.count + destination->layout->count, sizeof *update.steps)))
        return error_no_memory(error);
    unlock_folders(&update, false);
    dtf_code code = apply(&update) ? DTF_OK : destination_fail(destination, "replace", update.culprit, error);
    if (code != DTF_OK && !undo(&update)) {
        error_format(error, code,
                     "%s; the old files that could not be put back are in %s until the next pull",
                     error->message, update.saved.name);
        update.saved.name[0] = '\0';
    }
    temporary_discard(&update.saved);
    staging_discard(staging);
    unlock_folders(&(struct update){.staging = staging, .now = now}, true);
    free(update.steps);
    return code;
}
