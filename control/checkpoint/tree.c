#include "control/checkpoint/tree.h"

#include "base/clock.h"
#include "base/error.h"
#include "host/model/manifest.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct walk {
    int root;
    const struct tree_rules *rules;
    struct tree *tree;
    char path[PATH_MAX];
};

dtf_code tree_append(struct tree *tree, const char *path, const struct stat *status, size_t parent,
                     dtf_error *error)
{
    if (tree->count == MANIFEST_MAX_ITEMS)
        return error_set(error, DTF_OUT_OF_RANGE, "it has more than %u files and folders",
                         MANIFEST_MAX_ITEMS);
    if (tree->count == tree->capacity) {
        struct tree_entry *entries = reallocarray(tree->entries, 2 * tree->count + 1, sizeof *entries);
        if (!entries)
            return error_no_memory(error);
        tree->entries = entries;
        tree->capacity = 2 * tree->count + 1;
    }
    char *copy = strdup(path);
    if (!copy)
        return error_no_memory(error);
    bool left_out = tree->count > 0 && tree->entries[parent].left_out;
    bool is_linked = tree->count > 0 && tree->entries[parent].is_linked;
    tree->entries[tree->count++] = (struct tree_entry){copy, *status, parent, left_out, is_linked};
    return DTF_OK;
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static dtf_code read_folder(struct walk *walk, size_t index, dtf_error *error);

static dtf_code add_child(struct walk *walk, size_t parent, const char *name, dtf_error *error)
{
    struct tree *tree = walk->tree;
    const char *folder = parent == 0 ? "" : tree->entries[parent].path;
    if (snprintf(walk->path, sizeof walk->path, "%s%s%s", folder, parent == 0 ? "" : "/", name) >= PATH_MAX)
        return error_set(error, DTF_OUT_OF_RANGE, "%.200s...: the path is too long", walk->path);
    struct stat status;
    if (fstatat(walk->root, walk->path, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? DTF_OK : error_set(error, DTF_FAILED_PRECONDITION, "%.400s: %m", walk->path);
    dtf_code code = tree_append(tree, walk->path, &status, parent, error);
    if (code != DTF_OK)
        return code;
    struct tree_entry *entry = &tree->entries[tree->count - 1];
    if (!entry->left_out && walk->rules->visit &&
        (code = walk->rules->visit(walk->rules->context, entry, error)))
        return code;
    if (!S_ISDIR(entry->status.st_mode) || (entry->left_out && !walk->rules->enter_left_out))
        return DTF_OK;
    for (size_t above = parent;; above = tree->entries[above].parent) {
        if (status_same_file(&tree->entries[above].status, &entry->status))
            return error_set(error, DTF_FAILED_PRECONDITION,
                             "%.400s leads back to a folder above it; leave it out with --exclude",
                             entry->path);
        if (above == 0)
            return read_folder(walk, tree->count - 1, error);
    }
}

static dtf_code read_folder(struct walk *walk, size_t index, dtf_error *error)
{
    const char *path = walk->tree->entries[index].path;
    struct dirent **children;
    int count = scandirat(walk->root, path, &children, is_child, compare_names);
    if (count < 0)
        return error_set(error, DTF_FAILED_PRECONDITION, "list %.400s: %m%s", path,
                         errno == EACCES && index > 0 ? "; leave it out with --exclude" : "");
    dtf_code code = DTF_OK;
    for (int i = 0; i < count; i++) {
        if (code == DTF_OK)
            code = add_child(walk, index, children[i]->d_name, error);
        free(children[i]);
    }
    free(children);
    return code;
}

dtf_code tree_read(int folder, const struct tree_rules *rules, struct tree *tree, dtf_error *error)
{
    struct walk walk = {.root = folder, .rules = rules, .tree = tree};
    struct stat status;
    if (fstat(folder, &status) != 0)
        return error_set(error, DTF_FAILED_PRECONDITION, "%m");
    dtf_code code = tree_append(tree, ".", &status, 0, error);
    return code == DTF_OK ? read_folder(&walk, 0, error) : code;
}

static int compare_to_entry(const void *path, const void *entry)
{
    return path_compare(path, ((const struct tree_entry *)entry)->path);
}

const struct tree_entry *tree_find(const struct tree *tree, const char *path)
{
    if (tree->count == 0 || strcmp(path, tree->entries[0].path) == 0)
        return tree->entries;
    return bsearch(path, tree->entries + 1, tree->count - 1, sizeof *tree->entries, compare_to_entry);
}

void tree_free(struct tree *tree)
{
    for (size_t i = 0; i < tree->count; i++)
        free(tree->entries[i].path);
    free(tree->entries);
    *tree = (struct tree){0};
}

static int rank_of(char letter)
{
    return letter == '\0' ? 0 : letter == '/' ? 1 : (unsigned char)letter + 1;
}

int path_compare(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    return rank_of(*a) - rank_of(*b);
}

const char *path_last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_has_suffix(const char *path, const char *suffix)
{
    return strlen(path) >= strlen(suffix) && strcmp(path + strlen(path) - strlen(suffix), suffix) == 0;
}

bool path_is_attributes(const char *path)
{
    return strncmp(path_last_name(path), "._", 2) == 0;
}

bool path_is_within(const char *inner, const char *outer)
{
    size_t length = strcmp(outer, "/") == 0 ? 0 : strlen(outer);
    return strncmp(inner, outer, length) == 0 && (inner[length] == '\0' || inner[length] == '/');
}

bool path_is_mount_point(int folder, const char *path)
{
    /* Only Linux 5.8 and later say so, which a bind mount needs. */
    struct statx status, above;
    char parent[PATH_MAX + sizeof "/.."];
    snprintf(parent, sizeof parent, "%s/..", path);
    if (statx(folder, path, AT_SYMLINK_NOFOLLOW, 0, &status) != 0 || statx(folder, parent, 0, 0, &above) != 0)
        return false;
    return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) || status.stx_dev_major != above.stx_dev_major ||
           status.stx_dev_minor != above.stx_dev_minor;
}

int64_t time_in_ns(struct timespec time)
{
    int64_t ns;
    if (__builtin_mul_overflow(time.tv_sec, (int64_t)NS_PER_S, &ns) ||
        __builtin_add_overflow(ns, time.tv_nsec, &ns))
        return time.tv_sec < 0 ? INT64_MIN : INT64_MAX;
    return ns;
}

bool status_same_contents(const struct stat *a, const struct stat *b)
{
    return status_same_file(a, b) && a->st_size == b->st_size &&
           time_in_ns(a->st_mtim) == time_in_ns(b->st_mtim);
}
