#include "control/checkpoint/attributes.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MAX_ATTRIBUTE_SIZE 8192

/* umask() can only be read by setting it, which other threads would feel. */
mode_t attributes_umask(void)
{
    mode_t mask = S_IRWXG | S_IRWXO;
    FILE *status = fopen("/proc/self/status", "re");
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "Umask:", strlen("Umask:")) == 0)
            mask = (mode_t)strtoul(line + strlen("Umask:"), NULL, 8);
    if (status)
        (void)fclose(status);
    return mask;
}

mode_t attributes_mode(const struct target *target, const struct stat *old, mode_t umask)
{
    mode_t mode = target->mode & ~umask;
    if (!old || S_ISLNK(old->st_mode))
        return mode;
    /* A shared folder goes on giving its group to new files, and guarding them. */
    return (mode & old->st_mode) | (target->is_folder ? old->st_mode & (S_ISGID | S_ISVTX) : 0);
}

bool attributes_match(const struct target *target, const struct stat *old, mode_t umask)
{
    return (old->st_mode & ALLPERMS) == attributes_mode(target, old, umask) &&
           (!target->has_mtime || time_in_ns(old->st_mtim) == target->mtime_ns);
}

static bool copy_attribute(int from, int to, const char *name)
{
    char list[MAX_ATTRIBUTE_SIZE];
    ssize_t size = fgetxattr(from, name, list, sizeof list);
    if (size >= 0)
        return fsetxattr(to, name, list, (size_t)size, 0) == 0;
    /* The new one may have inherited a list that the old one lacks. */
    return errno == EOPNOTSUPP || (errno == ENODATA && (fremovexattr(to, name) == 0 || errno == ENODATA));
}

/* A folder that stays is made anew for an exchange, which should not show. */
static void copy_user_attributes(int from, int to)
{
    char names[MAX_ATTRIBUTE_SIZE];
    ssize_t size = flistxattr(from, names, sizeof names);
    for (const char *name = names; size > 0 && name < names + size; name += strlen(name) + 1)
        if (strncmp(name, "user.", strlen("user.")) == 0)
            copy_attribute(from, to, name);
}

bool attributes_inherit(int fd, int folder, const char *path, const struct stat *old, mode_t *mode)
{
    int from = openat(folder, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool has_lists = from >= 0 && copy_attribute(from, fd, "system.posix_acl_access") &&
                     (!S_ISDIR(old->st_mode) || copy_attribute(from, fd, "system.posix_acl_default"));
    if (from >= 0 && S_ISDIR(old->st_mode))
        copy_user_attributes(from, fd);
    if (from >= 0)
        close(from);
    struct stat now;
    bool is_same = fstat(fd, &now) == 0 && now.st_uid == old->st_uid && now.st_gid == old->st_gid;
    bool has_owner = is_same || fchown(fd, old->st_uid, old->st_gid) == 0;
    bool has_group = has_owner || fchown(fd, (uid_t)-1, old->st_gid) == 0;
    if (!has_lists || !has_group)
        *mode &= ~(mode_t)S_IRWXG | (*mode & S_IRWXO) << 3;
    return has_lists && has_owner;
}

static bool is_done_or_impossible(int result)
{
    return result == 0 || errno == EPERM || errno == EOPNOTSUPP;
}

bool attributes_set(int fd, const struct target *target, mode_t mode)
{
    int64_t second = (int64_t)NS_PER_S, rest = target->mtime_ns % second;
    struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {(time_t)(target->mtime_ns / second - (rest < 0)), (long)(rest < 0 ? rest + second : rest)}};
    return is_done_or_impossible(fchmod(fd, mode)) &&
           (!target->has_mtime || is_done_or_impossible(futimens(fd, times)));
}
