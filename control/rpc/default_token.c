/* The user's own token, which a node uses when nothing else is set. */
#include "base/error.h"
#include "base/random.h"
#include "control/rpc/credential_files.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOKEN_BYTES 32
#define PASSWD_ENTRY_SIZE 16384
#define TEMPORARY_SUFFIX ".XXXXXX"
#define REMEDY                                                                                               \
    "give every node the same token in DTF_TOKEN or \"token_file\", such as one from `openssl rand -hex 32`"

/* A relative path would name another file in each working directory. */
static bool join(const char *folder, const char *name, char path[PATH_MAX])
{
    return folder && folder[0] == '/' && snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

bool default_token_locate(char path[PATH_MAX])
{
    if (join(getenv("XDG_CONFIG_HOME"), "dtf/token", path))
        return true;
    const char *home = getenv("HOME");
    char room[PASSWD_ENTRY_SIZE];
    struct passwd entry, *found = NULL;
    if ((!home || !home[0]) && getpwuid_r(geteuid(), &entry, room, sizeof room, &found) == 0 && found)
        home = found->pw_dir;
    return join(home, ".config/dtf/token", path);
}

/* These return 0 or an errno. */
static int make_folders(char *path)
{
    int failure = 0;
    for (char *slash = path; !failure && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
            failure = errno;
        *slash = '/';
    }
    return failure;
}

static int write_token(int fd)
{
    uint8_t bytes[TOKEN_BYTES];
    char text[2 * TOKEN_BYTES + 1];
    if (random_fill(bytes, sizeof bytes, NULL) != DTF_OK)
        return errno;
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(text + 2 * i, sizeof text - 2 * i, "%02x", bytes[i]);
    text[sizeof text - 1] = '\n';
    errno = ENOSPC; /* For a write that is short. */
    int failure = write(fd, text, sizeof text) == sizeof text && fsync(fd) == 0 ? 0 : errno;
    explicit_bzero(bytes, sizeof bytes);
    explicit_bzero(text, sizeof text);
    return failure;
}

/* The file gets its name only when it is whole, and only if no other has. NFS can do that with a link alone,
 * and some other file systems have no links. */
static int create(char *path)
{
    char temporary[PATH_MAX + sizeof TEMPORARY_SUFFIX];
    snprintf(temporary, sizeof temporary, "%s" TEMPORARY_SUFFIX, path);
    int failure = make_folders(path);
    int fd = failure ? -1 : mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return failure ? failure : errno;
    failure = write_token(fd);
    close(fd);
    if (!failure && link(temporary, path) != 0 && errno != EEXIST &&
        renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_NOREPLACE) != 0 && errno != EEXIST)
        failure = errno;
    unlink(temporary);
    return failure;
}

dtf_code default_token_path(char path[PATH_MAX], dtf_error *error)
{
    if (!default_token_locate(path))
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "make the user's token: there is no home folder; " REMEDY);
    struct stat status;
    if (stat(path, &status) == 0) {
        /* As after a copy under the usual umask. */
        if ((status.st_mode & (S_IRWXG | S_IRWXO)) && status.st_uid == geteuid())
            chmod(path, status.st_mode & S_IRWXU);
        return DTF_OK;
    }
    int failure = create(path);
    if (failure)
        return error_set(error, DTF_FAILED_PRECONDITION, "make the user's token %.300s: %s; " REMEDY, path,
                         strerror(failure));
    return DTF_OK;
}
