/* The list of all that is in a folder. Errors name the path within it. */
#ifndef DTF_CONTROL_CHECKPOINT_TREE_H
#define DTF_CONTROL_CHECKPOINT_TREE_H

#include <dtf/error.h>

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct tree_entry {
    char *path;
    struct stat status;
    size_t parent;  /* An index. */
    bool left_out;  /* It is, or a folder above it. */
    bool is_linked; /* It is a link that was followed, or lies below one. */
};

/* Entry 0 is the folder itself, ".". The others follow in the order of path_compare. Starts zeroed. */
struct tree {
    struct tree_entry *entries;
    size_t count, capacity;
};

struct tree_rules {
    /* Gets each entry that is not below one that is left out, with the result of lstat. It may leave it out,
     * or put the status of a link's target in its place. May be NULL. */
    dtf_code (*visit)(void *context, struct tree_entry *entry, dtf_error *error);
    void *context;
    bool enter_left_out;
};

/* The caller frees the tree even after a failure. Blocks. */
dtf_code tree_read(int folder, const struct tree_rules *rules, struct tree *tree, dtf_error *error);

/* Takes a copy of the path. */
dtf_code tree_append(struct tree *tree, const char *path, const struct stat *status, size_t parent,
                     dtf_error *error);

/* NULL if there is none. */
const struct tree_entry *tree_find(const struct tree *tree, const char *path);

void tree_free(struct tree *tree);

/* As strcmp, but a folder is followed at once by what is in it. */
int path_compare(const char *a, const char *b);

const char *path_last_name(const char *path);
bool path_has_suffix(const char *path, const char *suffix);

/* Whether it is a "._NAME", in which macOS keeps the attributes of NAME on other file systems. */
bool path_is_attributes(const char *path);

/* Whether `inner` is `outer` or lies below it. Both are absolute, and have no links. */
bool path_is_within(const char *inner, const char *outer);

bool path_is_mount_point(int folder, const char *path);

static inline bool status_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Times beyond the range become its ends. */
int64_t time_in_ns(struct timespec time);

/* Whether it is the same file, with the same size and modification time. */
bool status_same_contents(const struct stat *a, const struct stat *b);

#endif
