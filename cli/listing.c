#include "listing.h"

#include "message.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool has_suffix(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) && strcmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

bool listing_is_safetensors(const char *path)
{
    return has_suffix(path, ".safetensors");
}

bool listing_is_index(const char *path)
{
    return has_suffix(path, ".safetensors.index.json");
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static dtf_code append(struct listing *listing, const char *path, dtf_error *error)
{
    if (listing->count == CHECKPOINT_MAX_FILES)
        return FAIL(error, DTF_OUT_OF_RANGE,
                    "more than %d files or folders; name the checkpoint's own folder", CHECKPOINT_MAX_FILES);
    if (!listing->paths)
        listing->paths = calloc(CHECKPOINT_MAX_FILES, sizeof *listing->paths);
    char *copy = listing->paths ? strdup(path) : NULL;
    if (!copy)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    listing->paths[listing->count++] = copy;
    return DTF_OK;
}

static dtf_code visit(int root, const char *path, struct listing *files, struct listing *folders,
                      dtf_error *error)
{
    struct stat status;
    if (fstatat(root, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode)) {
        if (depth_of(path) + 1 >= CHECKPOINT_MAX_DEPTH)
            return FAIL(error, DTF_OUT_OF_RANGE, "%s: folders nest more than %d deep", path,
                        CHECKPOINT_MAX_DEPTH - 1);
        return append(folders, path, error);
    }
    if (fstatat(root, path, &status, 0) < 0)
        return FAIL(error, DTF_NOT_FOUND, "%s: %m%s", path, errno == ENOENT ? " (a broken link?)" : "");
    if (!S_ISREG(status.st_mode))
        message_print(stderr, "dtf: leaving out %s: not a regular file", path);
    else if ((uint64_t)status.st_size > CHECKPOINT_MAX_COMPANION_SIZE && !listing_is_safetensors(path))
        message_print(stderr, "dtf: leaving out %s: over %s, and not a safetensors file", path,
                      units_size(CHECKPOINT_MAX_COMPANION_SIZE).text);
    else
        return append(files, path, error);
    return DTF_OK;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* `folder` is "" for the root. */
static dtf_code read_folder(int root, const char *folder, struct listing *files, struct listing *folders,
                            dtf_error *error)
{
    const char *name = folder[0] ? folder : ".";
    struct dirent **entries;
    int count = scandirat(root, name, &entries, is_visible, alphasort);
    if (count < 0)
        return FAIL(error, DTF_FAILED_PRECONDITION, "list %s: %m", name);
    dtf_code code = DTF_OK;
    for (int i = 0; i < count && code == DTF_OK; i++) {
        char path[CHECKPOINT_MAX_PATH];
        int length = snprintf(path, sizeof path, "%s%s%s", folder, folder[0] ? "/" : "", entries[i]->d_name);
        if (length >= (int)sizeof path)
            code = FAIL(error, DTF_OUT_OF_RANGE, "the path " QUOTED " is too long", path);
        else
            code = visit(root, path, files, folders, error);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return code;
}

dtf_code listing_read(int folder, struct listing *listing, dtf_error *error)
{
    *listing = (struct listing){0};
    struct listing folders = {0};
    dtf_code code = append(&folders, "", error);
    for (size_t i = 0; code == DTF_OK && i < folders.count; i++)
        code = read_folder(folder, folders.paths[i], listing, &folders, error);
    listing_free(&folders);
    return code;
}

void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->paths[i]);
    free(listing->paths);
    *listing = (struct listing){0};
}
