#include "control/checkpoint/listing.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SNAPSHOTS "/snapshots/"

struct survey {
    const struct left_out *rules;
    bool follow_links;
    struct listing *listing;
    char root[PATH_MAX];
    char blobs[PATH_MAX]; /* Empty unless the root is in a Hugging Face cache. */
};

/* Such a cache has REPOSITORY/snapshots/REVISION, whose files are links into REPOSITORY/blobs. The
 * repository's name is like "models--owner--name". */
static void find_blobs(struct survey *survey)
{
    const char *root = survey->root;
    for (const char *at = root; (at = strstr(at, SNAPSHOTS)); at++) {
        const char *name = memrchr(root, '/', (size_t)(at - root));
        if (name && memmem(name, (size_t)(at - name), "--", 2))
            snprintf(survey->blobs, sizeof survey->blobs, "%.*s/blobs", (int)(at - root), root);
    }
}

static void note_change(struct listing *listing, const struct stat *status)
{
    listing->changed_ms = MAX(listing->changed_ms, (uint64_t)MAX(time_in_ns(status->st_ctim), 0) / NS_PER_MS);
}

/* Pointing one of them at an older folder is a change too. */
static void note_links_in(struct listing *listing, const char *path)
{
    char above[PATH_MAX];
    snprintf(above, sizeof above, "%s", path);
    for (char *end = above + strlen(above); end; end = strrchr(above, '/')) {
        *end = '\0';
        struct stat status;
        if (lstat(above, &status) == 0 && S_ISLNK(status.st_mode))
            note_change(listing, &status);
    }
}

static dtf_code follow(const struct survey *survey, struct tree_entry *entry, dtf_error *error)
{
    char link[2 * PATH_MAX], target[PATH_MAX];
    snprintf(link, sizeof link, "%s/%s", survey->root, entry->path);
    if (!realpath(link, target) || lstat(target, &entry->status) != 0)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "%.400s is a broken link (%m); fix it, or leave it out with --exclude", entry->path);
    if (survey->follow_links || left_out_is_secret(survey->rules, &entry->status))
        return DTF_OK;
    bool is_inside = path_is_within(target, survey->root);
    const char *within = is_inside ? target + strlen(survey->root) : "";
    if (is_inside ? !left_out_hides(survey->rules, within + (within[0] == '/'))
                  : survey->blobs[0] && path_is_within(target, survey->blobs))
        return DTF_OK;
    return error_set(
        error, DTF_FAILED_PRECONDITION,
        "%.400s is a link that leads %s; serve its target with --follow-links, or leave it out with "
        "--exclude",
        entry->path, is_inside ? "to what is left out" : "out of the folder");
}

/* For an entry below a link to a folder, whose own path may be one that is excluded. */
static bool is_left_out_where_it_lies(const struct survey *survey, const struct tree_entry *entry)
{
    char above[2 * PATH_MAX], real[2 * PATH_MAX];
    const char *name = path_last_name(entry->path);
    snprintf(above, sizeof above, "%s/%.*s", survey->root, (int)(name - entry->path), entry->path);
    if (!realpath(above, real) || !path_is_within(real, survey->root))
        return false;
    snprintf(real + strlen(real), PATH_MAX, "/%s", name);
    const char *within = real + strlen(survey->root);
    return left_out_has_path(survey->rules, within + (within[0] == '/'));
}

static dtf_code visit(void *context, struct tree_entry *entry, dtf_error *error)
{
    struct survey *survey = context;
    entry->left_out =
        left_out_has_path(survey->rules, entry->path) ||
        (entry->is_linked && survey->rules->pattern_count > 0 && is_left_out_where_it_lies(survey, entry));
    if (entry->left_out)
        return DTF_OK;
    entry->is_linked |= S_ISLNK(entry->status.st_mode);
    note_change(survey->listing, &entry->status);
    if (S_ISLNK(entry->status.st_mode) && follow(survey, entry, error) != DTF_OK)
        return DTF_FAILED_PRECONDITION;
    note_change(survey->listing, &entry->status);
    entry->left_out = left_out_is_secret(survey->rules, &entry->status);
    if (entry->left_out || S_ISREG(entry->status.st_mode) || S_ISDIR(entry->status.st_mode))
        return DTF_OK;
    return error_set(error, DTF_FAILED_PRECONDITION,
                     "%.400s is not a regular file or a folder; leave it out with --exclude", entry->path);
}

dtf_code listing_read(const char *path, const struct left_out *rules, bool follow_links,
                      struct listing *listing, dtf_error *error)
{
    *listing = (struct listing){.root = AT_FDCWD};
    struct survey survey = {.rules = rules, .follow_links = follow_links, .listing = listing};
    struct stat status;
    note_links_in(listing, path);
    if (!realpath(path, survey.root) || stat(survey.root, &status) != 0)
        return error_set(error, DTF_FAILED_PRECONDITION, "%m");
    note_change(listing, &status);
    if (left_out_is_secret(rules, &status))
        return error_set(error, DTF_FAILED_PRECONDITION, "it is this node's own token or key");
    if (S_ISREG(status.st_mode))
        return tree_append(&listing->tree, survey.root, &status, 0, error);
    if (!S_ISDIR(status.st_mode))
        return error_set(error, DTF_FAILED_PRECONDITION, "not a regular file or a folder");
    if ((listing->root = open(survey.root, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(error, DTF_FAILED_PRECONDITION, "%m");
    find_blobs(&survey);
    return tree_read(listing->root, &(struct tree_rules){.visit = visit, .context = &survey}, &listing->tree,
                     error);
}

bool listing_file_is_untouched(const struct stat *before, const struct stat *now)
{
    return status_same_contents(before, now) &&
           (time_in_ns(before->st_ctim) == time_in_ns(now->st_ctim) || now->st_nlink != before->st_nlink ||
            now->st_mode != before->st_mode || now->st_uid != before->st_uid ||
            now->st_gid != before->st_gid);
}

static bool entries_match(const struct tree_entry *a, const struct tree_entry *b, bool contents_only)
{
    if (strcmp(a->path, b->path) != 0 || a->left_out != b->left_out)
        return false;
    if (a->left_out)
        return true;
    if (contents_only)
        return S_ISDIR(a->status.st_mode) ? S_ISDIR(b->status.st_mode)
                                          : status_same_contents(&a->status, &b->status);
    if (a->status.st_mode != b->status.st_mode)
        return false;
    return S_ISDIR(a->status.st_mode) ? status_same_contents(&a->status, &b->status)
                                      : listing_file_is_untouched(&a->status, &b->status);
}

const char *listing_difference(const struct listing *a, const struct listing *b, bool contents_only)
{
    const struct tree_entry *ours = a->tree.entries, *our_end = ours + a->tree.count;
    const struct tree_entry *theirs = b->tree.entries, *their_end = theirs + b->tree.count;
    for (;; ours++, theirs++) {
        while (contents_only && ours < our_end && ours->left_out)
            ours++;
        while (contents_only && theirs < their_end && theirs->left_out)
            theirs++;
        if (ours == our_end || theirs == their_end)
            return ours < our_end ? ours->path : theirs < their_end ? theirs->path : NULL;
        if (!entries_match(ours, theirs, contents_only))
            return path_compare(ours->path, theirs->path) < 0 ? ours->path : theirs->path;
    }
}

void listing_free(struct listing *listing)
{
    if (listing->root >= 0)
        close(listing->root);
    tree_free(&listing->tree);
    listing->root = -1;
}
