/* Files are written unnamed (O_TMPFILE). A commit links them into a hidden staging folder, as "0", "1", ...,
 * and renames them from there. On a file system without unnamed files they are in that folder all along. */
#include "output.h"

#include "install.h"
#include "message.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define NEW_FOLDER "folder" /* Within the staging folder. */
#define DESCRIPTORS "/proc/self/fd"

enum existing {
    EXISTING_NOTHING,
    EXISTING_FILE,
    EXISTING_FOLDER
};

struct output {
    const char *path;
    enum existing existing;
    int base;                /* The existing folder itself, which may be a mount point; else the parent. */
    char name[NAME_MAX + 1]; /* Within the parent. */
    int staging;             /* -1 until it is needed. */
    char staging_name[32];
    bool keep_staging;
    const struct checkpoint *checkpoint;
    size_t open_count;
    struct {
        int fd;
        bool named;
    } files[CHECKPOINT_MAX_FILES];
    const char *targets[CHECKPOINT_MAX_FILES];
};

static const char *remedy_for(int cause)
{
    if (cause == ENOSPC || cause == EDQUOT)
        return "; free some space, or choose another --out";
    if (cause == EFBIG)
        return "; raise `ulimit -f`, or choose another --out";
    return cause == EMFILE ? "; raise `ulimit -n`" : "";
}

/* Reports errno. */
static dtf_code fail_to(const char *verb, const struct output *output, dtf_error *error)
{
    return FAIL(error, DTF_FAILED_PRECONDITION, "%s %s: %m%s", verb, output->path, remedy_for(errno));
}

static dtf_code locate(struct output *output, dtf_error *error)
{
    char path[PATH_MAX];
    struct stat status;
    if (stat(output->path, &status) == 0) {
        if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
            return FAIL(error, DTF_FAILED_PRECONDITION, "write %s: not a regular file or a folder",
                        output->path);
        output->existing = S_ISDIR(status.st_mode) ? EXISTING_FOLDER : EXISTING_FILE;
        if (!realpath(output->path, path))
            return fail_to("write", output, error);
    } else if (errno == ENOENT) {
        snprintf(path, sizeof path, "%s", output->path);
    } else {
        return fail_to("write", output, error);
    }

    const char *base = path;
    if (output->existing != EXISTING_FOLDER) {
        snprintf(output->name, sizeof output->name, "%s", basename(path));
        base = dirname(path);
    }
    output->base = open(base, FOLDER_FLAGS);
    if (output->base < 0 || access(base, W_OK) < 0)
        return FAIL(error, DTF_FAILED_PRECONDITION, "write %s: the folder %s: %m", output->path, base);
    if (output->existing == EXISTING_NOTHING &&
        fstatat(output->base, output->name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode))
        return FAIL(error, DTF_FAILED_PRECONDITION,
                    "write %s: a link whose target does not exist; remove it, or give the target as --out",
                    output->path);
    return DTF_OK;
}

dtf_code output_open(const char *path, struct output **output, dtf_error *error)
{
    *output = calloc(1, sizeof **output);
    if (!*output)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "write %s: out of memory", path);
    (*output)->path = path;
    (*output)->base = -1;
    (*output)->staging = -1;
    dtf_code code = locate(*output, error);
    if (code) {
        output_close(*output);
        *output = NULL;
    }
    return code;
}

/* Returns false with errno set. */
static bool make_staging(struct output *output)
{
    if (output->staging >= 0)
        return true;
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return false;
    snprintf(output->staging_name, sizeof output->staging_name, ".dtf-partial-%016" PRIx64, random);
    if (mkdirat(output->base, output->staging_name, 0700) < 0)
        return false;
    output->staging = openat(output->base, output->staging_name, FOLDER_FLAGS | O_NOFOLLOW);
    return output->staging >= 0;
}

static dtf_code create_file(struct output *output, size_t index, dtf_error *error)
{
    bool can_link = access(DESCRIPTORS, X_OK) == 0;
    int fd = can_link ? openat(output->base, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
    if (fd < 0 && make_staging(output)) {
        fd = openat(output->staging, install_staged_name(index).text, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC,
                    0666);
        output->files[index].named = true;
    }
    if (fd < 0)
        return fail_to("create", output, error);
    output->files[output->open_count++].fd = fd;

    struct stat old;
    bool replaces =
        output->existing != EXISTING_NOTHING && fstatat(output->base, output->targets[index], &old, 0) == 0;
    if (replaces && S_ISDIR(old.st_mode))
        return FAIL(error, DTF_FAILED_PRECONDITION, "write %s: %s in it is a folder; move that away",
                    output->path, output->targets[index]);
    /* A private file stays private. A file system without modes has nothing to keep. */
    if (replaces && fchmod(fd, old.st_mode & ACCESSPERMS) < 0 && errno != EPERM && errno != EOPNOTSUPP)
        return fail_to("set the mode of", output, error);

    /* So that a disk that is too small fails now, not after most of the transfer. */
    off_t size = (off_t)output->checkpoint->files[index].size;
    if (size > 0 && TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, size)) < 0 && errno != EOPNOTSUPP) {
        int cause = errno;
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "reserve %s for %s: %s%s",
                    units_size(checkpoint_totals(output->checkpoint).file_bytes).text, output->path,
                    strerror(cause), remedy_for(cause));
    }
    return DTF_OK;
}

dtf_code output_prepare(struct output *output, const struct checkpoint *checkpoint, dtf_error *error)
{
    bool names_folder = output->existing == EXISTING_FOLDER || output->path[strlen(output->path) - 1] == '/';
    if (checkpoint->is_folder && output->existing == EXISTING_FILE)
        return FAIL(error, DTF_FAILED_PRECONDITION,
                    "write %s: it is a file, and the server publishes a folder; give --out a folder's name",
                    output->path);
    if (!checkpoint->is_folder && names_folder)
        return FAIL(error, DTF_FAILED_PRECONDITION,
                    "write %s: it is a folder, and the server publishes one file; give --out a file's name",
                    output->path);
    output->checkpoint = checkpoint;
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        output->targets[i] = checkpoint->is_folder ? checkpoint->files[i].path : output->name;
        dtf_code code = create_file(output, i, error);
        if (code)
            return code;
    }
    return DTF_OK;
}

dtf_code output_write(struct output *output, size_t file, uint64_t offset, const void *data, size_t size,
                      dtf_error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(output->files[file].fd, (const char *)data + done, size - done, (off_t)(offset + done)));
        if (count <= 0)
            return fail_to("write", output, error);
        done += (size_t)count;
    }
    return DTF_OK;
}

dtf_code output_sync(struct output *output, dtf_error *error)
{
    for (size_t i = 0; i < output->open_count; i++) {
        if (fsync(output->files[i].fd) < 0)
            return fail_to("flush", output, error);
    }
    return DTF_OK;
}

/* Returns false with errno set. */
static bool stage_files(struct output *output)
{
    if (!make_staging(output))
        return false;
    for (size_t i = 0; i < output->open_count; i++) {
        char descriptor[sizeof DESCRIPTORS + 16];
        snprintf(descriptor, sizeof descriptor, DESCRIPTORS "/%d", output->files[i].fd);
        if (!output->files[i].named &&
            linkat(AT_FDCWD, descriptor, output->staging, install_staged_name(i).text, AT_SYMLINK_FOLLOW) < 0)
            return false;
    }
    return true;
}

/* A new folder is assembled out of sight, and appears by one rename. */
static dtf_code commit_new_folder(struct output *output, struct install *install, dtf_error *error)
{
    if (mkdirat(output->staging, NEW_FOLDER, 0777) < 0)
        return FAIL(error, DTF_FAILED_PRECONDITION, "%m");
    install->root = openat(output->staging, NEW_FOLDER, FOLDER_FLAGS);
    if (install->root < 0)
        return FAIL(error, DTF_FAILED_PRECONDITION, "%m");
    dtf_code code = install_files(install, error);
    if (code == DTF_OK && renameat(output->staging, NEW_FOLDER, output->base, output->name) < 0)
        code = FAIL(error, DTF_FAILED_PRECONDITION, "%m");
    if (code)
        install_undo(install);
    close(install->root);
    return code;
}

dtf_code output_commit(struct output *output, dtf_error *error)
{
    if (!stage_files(output))
        return fail_to("create", output, error);
    struct install install = {.staging = output->staging,
                              .root = output->base,
                              .targets = output->targets,
                              .count = output->open_count};
    dtf_code code = DTF_OK;
    if (!output->checkpoint->is_folder) {
        if (renameat(output->staging, install_staged_name(0).text, output->base, output->name) < 0)
            return fail_to("replace", output, error);
    } else if (output->existing == EXISTING_NOTHING) {
        code = commit_new_folder(output, &install, error);
    } else {
        code = install_files(&install, error);
        output->keep_staging = code && !install_undo(&install);
    }
    if (output->keep_staging)
        return FAIL(error, code, "write %s: %s; the files that could not be put back are in its folder %s",
                    output->path, error->message, output->staging_name);
    if (code)
        return FAIL(error, code, "write %s: %s", output->path, error->message);
    /* The copy is in place by now, and some file systems can't flush a folder, so this can't fail the pull.
     */
    fsync(output->base);
    return DTF_OK;
}

void output_close(struct output *output)
{
    if (!output)
        return;
    for (size_t i = 0; i < output->open_count; i++)
        close(output->files[i].fd);
    if (output->staging >= 0 && !output->keep_staging) {
        install_clear_staging(output->staging, output->open_count);
        unlinkat(output->staging, NEW_FOLDER, AT_REMOVEDIR);
    }
    if (output->staging >= 0)
        close(output->staging);
    if (output->staging_name[0])
        unlinkat(output->base, output->staging_name, AT_REMOVEDIR);
    if (output->base >= 0)
        close(output->base);
    free(output);
}
