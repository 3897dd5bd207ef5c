#include "control/checkpoint/temporary.h"

#include "base/hash.h"
#include "base/names.h"
#include "base/random.h"
#include "control/checkpoint/left_out.h"
#include "control/checkpoint/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define DESCRIPTORS "/proc/self/fd"
#define RANDOM_DIGITS 16
#define MAX_ATTEMPTS 8

static int write_prefix(char name[TEMPORARY_NAME_SIZE], const char *destination)
{
    return snprintf(name, TEMPORARY_NAME_SIZE, TEMPORARY_PREFIX "%016" PRIx64 "-",
                    hash_bytes(0, bytes_of(destination)));
}

static bool choose_name(char name[TEMPORARY_NAME_SIZE], const char *destination)
{
    uint64_t random;
    if (random_fill(&random, sizeof random, NULL) != DTF_OK)
        return false;
    int length = write_prefix(name, destination);
    snprintf(name + length, TEMPORARY_NAME_SIZE - (size_t)length, "%016" PRIx64, random);
    return true;
}

/* Follows no link, and stays on one file system. */
static void remove_all(int base, const char *name, dev_t device)
{
    struct stat status;
    if (unlinkat(base, name, 0) == 0 || fstatat(base, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISDIR(status.st_mode) || status.st_dev != device)
        return;
    if ((status.st_mode & S_IRWXU) != S_IRWXU)
        fchmodat(base, name, S_IRWXU, 0);
    int fd = openat(base, name, FOLDER_FLAGS);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            remove_all(fd, entry->d_name, device);
    if (folder)
        closedir(folder);
    else if (fd >= 0)
        close(fd);
    unlinkat(base, name, AT_REMOVEDIR);
}

static void remove_from(int base, const char *name)
{
    struct stat status;
    if (fstatat(base, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        remove_all(base, name, status.st_dev);
}

/* False with EAGAIN if another pull took it for a stale one before it was locked. */
static bool make_named(struct temporary *temporary, const char *destination, bool is_folder)
{
    char name[TEMPORARY_NAME_SIZE];
    if (!choose_name(name, destination) || (is_folder && mkdirat(temporary->base, name, S_IRWXU) != 0))
        return false;
    int fd = openat(temporary->base, name, is_folder ? FOLDER_FLAGS : O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC,
                    S_IRUSR | S_IWUSR);
    struct stat status;
    if (fd >= 0 && (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
        fstatat(temporary->base, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        temporary->fd = fd;
        memcpy(temporary->name, name, sizeof name);
        return true;
    }
    int cause = fd >= 0 || (is_folder && errno == ENOENT) ? EAGAIN : errno;
    if (fd >= 0)
        close(fd);
    remove_from(temporary->base, name);
    errno = cause;
    return false;
}

bool temporary_make(struct temporary *temporary, int base, const char *destination, bool is_folder)
{
    *temporary = (struct temporary){.base = base, .fd = -1};
    if (!is_folder && access(DESCRIPTORS, X_OK) == 0)
        temporary->fd = openat(base, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (temporary->fd >= 0)
        flock(temporary->fd, LOCK_EX | LOCK_NB);
    for (int attempt = 0; temporary->fd < 0 && attempt < MAX_ATTEMPTS; attempt++)
        if (!make_named(temporary, destination, is_folder) && errno != EAGAIN)
            break;
    return temporary->fd >= 0;
}

bool temporary_name(struct temporary *temporary, const char *destination)
{
    if (temporary->name[0])
        return true;
    char descriptor[sizeof DESCRIPTORS + 16];
    snprintf(descriptor, sizeof descriptor, DESCRIPTORS "/%d", temporary->fd);
    return choose_name(temporary->name, destination) &&
           linkat(AT_FDCWD, descriptor, temporary->base, temporary->name, AT_SYMLINK_FOLLOW) == 0;
}

void temporary_discard(struct temporary *temporary)
{
    /* First, or NFS would keep an open file under another name. */
    if (temporary->fd >= 0)
        close(temporary->fd);
    if (temporary->name[0])
        remove_from(temporary->base, temporary->name);
    *temporary = TEMPORARY_NONE;
}

static void clear_if_stale(int base, const char *name, const char *destination)
{
    int fd = openat(base, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    /* A lock may not reach a pull on another host. The rename makes that pull fail, where it would otherwise
     * put a half-removed folder in place. */
    struct stat status;
    char doomed[TEMPORARY_NAME_SIZE];
    bool is_taken = fstat(fd, &status) == 0 && (status.st_uid == geteuid() || geteuid() == 0) &&
                    (flock(fd, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
                    choose_name(doomed, destination) && renameat(base, name, base, doomed) == 0;
    close(fd);
    if (is_taken)
        remove_from(base, doomed);
}

void temporary_clear_stale(int base, const char *destination)
{
    char prefix[TEMPORARY_NAME_SIZE];
    size_t length = (size_t)write_prefix(prefix, destination);
    struct dirent **entries;
    int count = scandirat(base, ".", &entries, NULL, NULL);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strncmp(name, prefix, length) == 0 && strlen(name) == length + RANDOM_DIGITS)
            clear_if_stale(base, name, destination);
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}
